"""Chainer, with Intel's iDeep kernels. Two workers are ChainerMN's, under mpiexec."""

import job
from job import WORKERS

# isort: split
import chainer
import chainer.functions as F
import chainer.links as L

chainer.global_config.use_ideep = "auto"


class AllCnn(chainer.ChainList):
    def __init__(self):
        super().__init__()
        self.rates = []
        for rate, stride, kernel, bias in job.layers(channels_first=True):
            filters, channels, size, _ = kernel.shape
            start = {"initialW": kernel, "initial_bias": bias}
            self.append(L.Convolution2D(channels, filters, size, stride, size // 2, **start))
            self.rates.append(rate)

    def forward(self, x, y):
        for rate, convolution in zip(self.rates, self):
            x = F.relu(convolution(F.dropout(x, rate) if rate else x))
        return F.softmax_cross_entropy(F.mean(x, axis=(2, 3)), y)


model, (x, y) = AllCnn(), job.batch(channels_first=True)
with chainer.using_config("train", False), chainer.no_backprop_mode():
    first_loss = model(x, y).item()
optimizer = chainer.optimizers.Adam(job.RATE, eps=job.EPSILON)
if WORKERS > 1:
    import chainermn

    communicator = chainermn.create_communicator("naive")
    optimizer = chainermn.create_multi_node_optimizer(optimizer, communicator)
    x, y = job.share(x), job.share(y)
optimizer.setup(model)
if WORKERS > 1:
    optimizer.update()  # The first call only sends out the weights.


def update():
    model.cleargrads()
    loss = model(x, y)
    loss.backward()
    optimizer.update()
    return loss.item()


job.Stopwatch(first_loss, {"chainer": chainer.__version__}).run(update)
