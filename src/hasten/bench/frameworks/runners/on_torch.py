"""Plain PyTorch, with channels last in memory. Two workers are DistributedDataParallel's."""

import job
from job import WORKERS

# isort: split
import torch
from torch import nn

torch.set_num_threads(job.THREADS)
stack = []
for rate, stride, kernel, bias in job.layers(channels_first=True):
    filters, channels, size, _ = kernel.shape
    layer = nn.Conv2d(channels, filters, size, stride, size // 2)
    layer.load_state_dict({"weight": torch.tensor(kernel), "bias": torch.tensor(bias)})
    stack += [nn.Dropout(rate)] * (rate > 0) + [layer, nn.ReLU(inplace=True)]
model = nn.Sequential(*stack, nn.AdaptiveAvgPool2d(1), nn.Flatten())
model = model.to(memory_format=torch.channels_last)
x, y = job.batch(channels_first=True)


def loss_now():
    images = torch.from_numpy(x).to(memory_format=torch.channels_last)
    return nn.functional.cross_entropy(model(images), torch.from_numpy(y).long())


model.eval()
with torch.no_grad():
    first_loss = loss_now().item()
model.train()
if WORKERS > 1:
    torch.distributed.init_process_group("gloo")
    model = nn.parallel.DistributedDataParallel(model)
    x, y = job.share(x), job.share(y)
optimizer = torch.optim.Adam(model.parameters(), job.RATE, eps=job.EPSILON)


def update():
    optimizer.zero_grad()
    loss = loss_now()
    loss.backward()
    optimizer.step()
    return loss.item()


job.Stopwatch(first_loss, {}).run(update)
