"""Write mcpgw/catalog/related.txt: for each common English word, the words nearest to it in meaning.

It gives lexical search a little of what an embedding model knows, for one look-up. No tool or query goes into it.
Needs the `semantic` extra. Run it again after changing `stem`.
"""

import json
import re
from collections import defaultdict
from pathlib import Path

import numpy
from huggingface_hub import hf_hub_download

from mcpgw.catalog.embedder import Model, locate
from mcpgw.catalog.text import STOP_WORDS, stem
from mcpgw.config.schema import Semantic
from tools.wheels import ROOT

NEIGHBOURS = 8
TARGETS = 5000  # only this many of the commonest words are offered as neighbours
LEAST_COSINE = 0.35
CRUDE = re.compile(
    r"^(f.ck|(bull)?shit|bitch|pussy|piss|crap|(god)?damn|whore|porn|bastard|(ass(hole)?|cock|dick|rap(e[ds]?|ing))$)"
)
HEADER = (
    "# Made by `python -m tools.relate`, from the vectors of sentence-transformers' all-MiniLM-L6-v2 (Apache-2.0) and "
    "the vocabulary of OpenAI's GPT-2 (MIT). Stems, sorted; nearest first."
)


def main() -> None:
    files = locate(Semantic().model)
    model = Model(*files)
    forms = defaultdict(list)
    for word in common_words(files[1]):
        forms[stem(word)].append(model.embed(word))
    stems = list(forms)
    vectors = numpy.array([numpy.mean(forms[term], axis=0) for term in stems])
    vectors -= vectors.mean(axis=0)  # what all single words have in common says nothing of any
    vectors /= numpy.linalg.norm(vectors, axis=1, keepdims=True)
    commonness = -0.03 * numpy.log((numpy.arange(TARGETS) + 300) / 3000)  # tools are described in common words

    lines = []
    for term, vector in zip(stems, vectors, strict=True):
        nearness = vectors[:TARGETS] @ vector + commonness
        nearest = [at for at in numpy.argsort(-nearness)[: NEIGHBOURS + 1] if stems[at] != term][:NEIGHBOURS]
        lines.append(" ".join([f"{term}:", *(stems[at] for at in nearest if nearness[at] > LEAST_COSINE)]))
    (ROOT / "mcpgw/catalog/related.txt").write_bytes("\n".join([HEADER, *sorted(lines), ""]).encode())


def common_words(tokenizer: str) -> list[str]:
    """Commonest first. The model knows each as one token, and GPT-2's vocabulary shows that it is not a name."""
    known = json.loads(Path(tokenizer).read_bytes())["model"]["vocab"]
    ranks = json.loads(Path(hf_hub_download("openai-community/gpt2", "vocab.json")).read_bytes())
    lower_case = [token[1:] for token in sorted(ranks, key=ranks.get) if re.fullmatch("Ġ[a-z]{3,}", token)]
    return [word for word in lower_case if word in known and word not in STOP_WORDS and not CRUDE.search(word)]


if __name__ == "__main__":
    main()
