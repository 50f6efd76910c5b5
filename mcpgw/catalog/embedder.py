"""Texts into vectors, with a sentence-embedding model. Needs the `semantic` extra.

`main` runs as a child process (see `child`): it fetches the model and embeds the catalog. The gateway embeds queries.
"""

import os
import sys
import time
from contextlib import suppress
from threading import Thread

import numpy
import onnxruntime
from msgspec import msgpack
from numpy.typing import NDArray
from tokenizers import Tokenizer, Truncation

from mcpgw.catalog.corpus import Shelf, documents
from mcpgw.catalog.store import Entry
from mcpgw.catalog.text import words

Vector = NDArray[numpy.float32]

VERSION = 1  # raise it whenever the same texts would give other vectors
TOKENS = 128
SERVER_SHARE = 0.25  # of a tool's vector; many tools never say what product they belong to
WEIGHTS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx")


class Model:
    def __init__(self, weights: str, tokenizer: str) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # the other cores are for calls
        onnxruntime.disable_telemetry_events()
        self._session = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
        self._tokenizer = Tokenizer.from_file(tokenizer).compile()

    def embed(self, text: str) -> Vector:
        """Of length 1. One text at a time needs no padding, and on one core is as quick as a batch."""
        ids = numpy.array([self._tokenizer.encode(text, padding=None, truncation=Truncation(TOKENS)).ids], "int64")
        inputs = {"input_ids": ids, "attention_mask": numpy.ones_like(ids), "token_type_ids": numpy.zeros_like(ids)}
        output = self._session.run(None, {given.name: inputs[given.name] for given in self._session.get_inputs()})[0]
        return _unit(output.reshape(-1, output.shape[-1]).mean(axis=0, dtype="float32"))


def _unit(vector: Vector) -> Vector:
    return vector / numpy.float32(numpy.linalg.norm(vector))


def locate(model: str) -> tuple[str, str]:
    """The paths of the weights and the tokenizer. A model that has been downloaded is used without the network."""
    if os.path.isabs(model):
        for name in WEIGHTS:
            if os.path.isfile(path := os.path.join(model, name)):
                return path, os.path.join(model, "tokenizer.json")
    else:
        from huggingface_hub import hf_hub_download
        from huggingface_hub.errors import LocalEntryNotFoundError, RemoteEntryNotFoundError

        for offline, absent in ((True, LocalEntryNotFoundError), (False, RemoteEntryNotFoundError)):
            for name in WEIGHTS:
                with suppress(absent):
                    path = hf_hub_download(model, name, local_files_only=offline)
                    return path, hf_hub_download(model, "tokenizer.json", local_files_only=offline)
    raise FileNotFoundError(f"it has none of {', '.join(WEIGHTS)}")


def _end_with(gateway: int) -> None:
    """A gateway that is killed cannot stop its child, and a download may take long."""
    while os.getppid() == gateway:
        time.sleep(0.2)
    os._exit(1)


def main() -> None:
    gateway, name, shelves = msgpack.decode(sys.stdin.buffer.read(), type=tuple[int, str, list[Shelf]])
    if sys.platform != "win32":
        Thread(target=_end_with, args=[gateway], daemon=True).start()
        os.nice(10)
    files = locate(name)
    model = Model(*files)
    width = model.embed("").nbytes
    vectors = []
    for shelf in shelves:  # each is stored as it is done, so that short sessions add up
        texts = [f"{' '.join(words(f'{shelf.name} {tool.name}'))}: {tool.description}" for tool in documents(shelf)]
        about = f"{shelf.name}: {shelf.description}"
        entry = Entry("vectors", VERSION, files, os.stat(files[0]).st_mtime, about, texts)
        if len(stored := entry.load()) != width * len(texts):
            server = SERVER_SHARE * model.embed(about)
            rows = [_unit(server + (1 - SERVER_SHARE) * model.embed(text)) for text in texts]
            entry.save(stored := numpy.array(rows).tobytes(), keep=2000)
        vectors.append(stored)
    sys.stdout.buffer.write(msgpack.encode([files, b"".join(vectors)]))
