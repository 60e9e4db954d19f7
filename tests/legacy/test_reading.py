"""What is read from a script before it runs."""

import pytest

from hasten.legacy.reading.sources import Reader
from hasten.legacy.record import Record, script

KERAS, TF = "import keras\n", "import tensorflow as tf\n"


@pytest.fixture
def read(folder, monkeypatch):
    for name, value in vars(Record()).items():
        monkeypatch.setattr(script, name, value)

    def read(text):
        reader = Reader()
        folder.write("train.py", text)
        reader.read_script(folder.path / "train.py")
        return reader

    return read


ERAS = {
    "keras2": [
        "from keras.layers.core import Dense",
        "from keras.optimizers import *\nSGD(lr=1)",
        KERAS + "O = keras.optimizers\nO.Adam(lr=1)",
        KERAS + "m.fit(x, nb_epoch=1)",
        KERAS + "m.fit(x).history['val_acc']",
        KERAS + "keras.callbacks.ModelCheckpoint('{val_acc:.2f}.h5')",
        KERAS + TF + "tf.Session()",
        "from keras import backend as K\nK.mean(x)",
        "import os\nos.environ['KERAS_BACKEND'] = 'plaidml.keras.backend'\n" + KERAS,
        KERAS + "print 'hello'",
    ],
    "tf1": [TF + "tf.contrib.tpu.keras_to_tpu_model(m)"],
    "tf1.15": [
        TF + "tf.train.AdamOptimizer()",
        TF + "h.history['acc']",
        TF + "m.compile(metrics=['mae'])\nh.history['val_mean_absolute_error']",
    ],
    "tf2": [
        TF + "tf.keras.optimizers.Adam(lr=1)",
        TF + "tf.distribute.TPUStrategy(r)",
        KERAS + "m.fit_generator(g).history['val_accuracy']",
        KERAS + "from tensorflow.keras.layers.experimental import preprocessing",
    ],
    # Each of these works on Keras 3, or says that it is written for it.
    "keras3": [
        KERAS + "keras.optimizers.SGD(0.1, decay=0.5)",
        KERAS + "import torch\ntorch.optim.Adam(p, lr=1)",
        KERAS + "m.compile(metrics=['acc'])\nh.history['val_acc']",
        KERAS + "scores['acc']\nh.history.get('acc') or h.history['accuracy']",
        KERAS + "m.compile(metrics=[MeanSquaredError()])\nh.history['mean_squared_error']",
        TF
        + "try: TPUClusterResolver()\nexcept ValueError: pass\nelse: tf.distribute.TPUStrategy()",
        KERAS + "def predict_classes(): pass\nself.predict_classes()",
        KERAS + "try:\n  from keras.engine import Layer\nexcept ImportError:\n  pass",
        KERAS + "if keras.__version__ < '3': m.fit_generator(g)",
        KERAS + "try: xrange\nexcept NameError: xrange = range",
        KERAS + "keras.optimizers.Adam(lr=1)\nkeras.ops.sum(x)",
        KERAS + "# keras.layers.core\n'from keras.layers.core import Dense'",
        KERAS + "print 'a slip'\nprint(f'{1 / 2}')",
        TF + "tf.compat.v1.Session()\ntf.keras.backend.mean(x)\ntf.distribute.MirroredStrategy()",
        "from tensorflow.keras.preprocessing.image import ImageDataGenerator",
    ],
}


@pytest.mark.parametrize(("era", "text"), [(era, text) for era in ERAS for text in ERAS[era]])
def test_era(era, text, read):
    read(text)
    assert script.era == era


def layer(body):
    return f"class Own(keras.layers.Layer):\n  def call(self, x):\n    {body}\n"


TORCH = "import torch\n"
TIES = {
    "tensorflow": [
        TF + "with tf.GradientTape() as tape: pass",
        TF + "tf.train.Checkpoint(model=m)",
        "class Own(keras.Model):\n  def train_step(self, data): pass",
        TF + layer("return tf.signal.rfft(x)"),
        TF + layer("return tf.gather(x, i, batch_dims=1)"),
        TF + "def deep(x): return tf.sort(x)\n" + layer("return deep(x)"),
        TF + "keras.layers.Lambda(lambda x: tf.image.sobel_edges(x))",
        TF + "def ssim(a, b): return tf.image.ssim(a, b, 1)\nm.compile('sgd', ssim)",
        "from keras import backend as K\nm.compile(loss=lambda a, b: K.ctc_batch_cost(a, b, 1, 1))",
        "words = keras.layers.TextVectorization()\nkeras.Sequential([words])",
        "keras.Input((1,), dtype='string')",
    ],
    "torch": [
        "keras.layers.TorchModuleWrapper(net)",
        TORCH + layer("return torch.relu(x)"),
        TORCH + "m.compile(loss=lambda a, b: torch.mean(a - b))",
        "m = keras.Sequential()\nm.parameters()",
        "class Own(keras.Model):\n  def train_step(self, data): loss.backward()",
    ],
    None: [
        TF + "tf.train.CheckpointOptions()",
        "class Trainer:\n  def train_step(self, batch): pass",
        TF + layer("return tf.reduce_sum(tf.nn.relu(x), axis=1, keep_dims=True, name='s')"),
        TF + "def load(p): return tf.io.read_file(p)\ndata.map(load)",
        TF + "words = keras.layers.TextVectorization()\ndata.map(words)",
        "class Own(keras.Model):\n  def train_step(self, state, data): pass",
        TORCH + "class Data(torch.utils.data.Dataset):\n  def build(self): torch.ones(1)",
        TORCH + "net = torch.nn.Linear(1, 1)\nnet.parameters()\ntorch.compile(net)",
    ],
}


@pytest.mark.parametrize(
    ("backend", "text"), [(name, text) for name in TIES for text in TIES[name]]
)
def test_tie(backend, text, read):
    tie = read(KERAS + text).first_tie()
    assert (tie and tie.backend) == backend


def test_local_imports_are_read_too(folder, read):
    folder.write("parts/__init__.py", "from . import steps")
    folder.write("parts/steps.py", KERAS, TF, "import train\ntf.GradientTape()\nm.fit_generator(g)")
    tie = read("def later():\n  import parts").first_tie()
    assert (tie.place.file, tie.place.line) == (str(folder.path / "parts/steps.py"), 4)
    assert script.era == "tf2"
