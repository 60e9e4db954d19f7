"""CNTK, with MKL. Two workers are its data-parallel learner, under mpiexec."""

import job
from job import WORKERS

# isort: split
import cntk as C
import numpy as np

C.cntk_py.set_max_num_cputhreads(job.THREADS)
x, y = job.batch(channels_first=True)
y = np.eye(10, dtype="float32")[y]
images, labels = C.input_variable(x.shape[1:]), C.input_variable(10)
z = images
for rate, stride, kernel, bias in job.layers(channels_first=True):
    z = C.dropout(z, rate) if rate else z
    pads = kernel.shape[-1] > 1
    strides, padding = (kernel.shape[1], stride, stride), [False, pads, pads]
    z = C.convolution(C.parameter(init=kernel), z, strides, auto_padding=padding)
    z = C.relu(z + C.parameter(init=bias.reshape(-1, 1, 1)))
z = C.reshape(C.layers.GlobalAveragePooling()(z), 10)
loss = C.cross_entropy_with_softmax(z, labels)
first_loss = loss.eval({images: x, labels: y}).mean()

# Without IGNORE, CNTK scales the rates to the size of the batch.
options = {"epsilon": job.EPSILON, "minibatch_size": C.learners.IGNORE}
learner = C.adam(z.parameters, job.RATE, 0.9, variance_momentum=0.999, **options)
if WORKERS > 1:
    learner = C.train.distributed.data_parallel_distributed_learner(learner)
    x, y = job.share(x), job.share(y)
trainer = C.Trainer(z, (loss, None), [learner])


def update():
    trainer.train_minibatch({images: x, labels: y})
    return trainer.previous_minibatch_loss_average


job.Stopwatch(first_loss, {"cntk": C.__version__}).run(update)
