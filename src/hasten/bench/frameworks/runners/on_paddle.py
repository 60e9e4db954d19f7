"""PaddlePaddle, as it comes. Two workers are two processes, joined by Gloo.

`FLAGS_use_onednn` gains nothing here, and with `to_static` as well the weights never change.
"""

import job
from job import WORKERS

# isort: split
import paddle
from paddle import nn

paddle.set_device("cpu")
paddle.base.core.set_num_threads(job.THREADS)
stack = []
for rate, stride, kernel, bias in job.layers(channels_first=True):
    filters, channels, size, _ = kernel.shape
    layer = nn.Conv2D(channels, filters, size, stride, size // 2)
    layer.set_state_dict({"weight": kernel, "bias": bias})
    stack += [nn.Dropout(rate)] * (rate > 0) + [layer, nn.ReLU()]
model = nn.Sequential(*stack, nn.AdaptiveAvgPool2D(1), nn.Flatten())
x, y = job.batch(channels_first=True)
y = y.astype("int64")


def loss_now():
    return nn.functional.cross_entropy(model(paddle.to_tensor(x)), paddle.to_tensor(y))


model.eval()
with paddle.no_grad():
    first_loss = float(loss_now())
model.train()
if WORKERS > 1:
    paddle.distributed.init_parallel_env()
    model = paddle.DataParallel(model)
    x, y = job.share(x), job.share(y)
optimizer = paddle.optimizer.Adam(job.RATE, epsilon=job.EPSILON, parameters=model.parameters())


def update():
    optimizer.clear_grad()
    loss = loss_now()
    loss.backward()
    optimizer.step()
    return float(loss)


job.Stopwatch(first_loss, {"paddlepaddle": paddle.__version__}).run(update)
