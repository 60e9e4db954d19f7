"""MXNet's Gluon, hybridized, with oneDNN. Two workers are two contexts in one process."""

import os

import job
from job import WORKERS

if WORKERS > 1:
    os.environ["OMP_NUM_THREADS"] = str(max(1, job.THREADS // WORKERS))

import mxnet as mx
from mxnet import autograd, gluon

devices = [mx.cpu(0)]
if WORKERS > 1:
    devices = [mx.cpu(number) for number in range(WORKERS)]

model = gluon.nn.HybridSequential()
for rate, stride, kernel, bias in job.layers(channels_first=True):
    if rate:
        model.add(gluon.nn.Dropout(rate))
    filters, channels, size, _ = kernel.shape
    layer = gluon.nn.Conv2D(filters, size, stride, size // 2, in_channels=channels)
    layer.initialize(ctx=devices)
    layer.weight.set_data(mx.nd.array(kernel))
    layer.bias.set_data(mx.nd.array(bias))
    model.add(layer, gluon.nn.Activation("relu"))
model.add(gluon.nn.GlobalAvgPool2D(), gluon.nn.Flatten())
model.hybridize(static_alloc=True, static_shape=True)
cross_entropy = gluon.loss.SoftmaxCrossEntropyLoss()
options = {"learning_rate": job.RATE, "epsilon": job.EPSILON}
trainer = gluon.Trainer(model.collect_params(), "adam", options, kvstore="local")

x, y = map(mx.nd.array, job.batch(channels_first=True))
parts = [(x, y)]
if WORKERS > 1:
    parts = list(zip(*(gluon.utils.split_and_load(each, devices) for each in (x, y))))


def losses():
    return [cross_entropy(model(images), labels) for images, labels in parts]


def mean(values):
    return sum(each.sum().asscalar() for each in values) / job.BATCH


def update():
    with autograd.record():
        values = losses()
    for each in values:
        each.backward()
    trainer.step(job.BATCH)
    mx.nd.waitall()
    return mean(values)


job.Stopwatch(mean(losses()), {"mxnet": mx.__version__}).run(update)
