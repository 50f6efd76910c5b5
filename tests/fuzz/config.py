"""Fuzzes config loading: any bytes give a Plan or a ConfigError, and whatever loads survives `init --from`.

pip install atheris
python -m tests.fuzz.config -max_total_time=300
"""

import os
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["mcpgw"]):
    from mcpgw.config import merge, repair, spots, yaml_tree  # noqa: F401
    from mcpgw.config.problems import ConfigError
    from mcpgw.config.source import Source

ROOT = Path(__file__).resolve().parents[2]
NAMES = ["a.yaml", "a.toml", "a.json", "settings.json", "claude_desktop_config.json"]
ENVIRONMENT = {"HOME": "/nowhere", "DOCS_TOKEN": "0123456789abcdef", "EMPTY": ""}


def load(path):
    return Source(path, None, (), False, ENVIRONMENT).load_with_setup()


def one_input(data):
    if not data or b"file" in data.lower().replace(b"files", b""):  # env_file and ${file:…} would open any path
        return
    name = NAMES[data[0] % len(NAMES)]
    Path(name).write_bytes(data[1:])
    try:
        plan, setup = load(name)
    except ConfigError as error:
        assert name in str(error) and ENVIRONMENT["DOCS_TOKEN"] not in str(error)
        return
    tree, notes = merge.merge([setup], os.getcwd(), os.getcwd())
    if not notes:
        Path("merged.yaml").write_text(merge.as_yaml(tree), "utf-8")
        again = load("merged.yaml")[0]
        assert (again.agents, list(again.servers)) == (plan.agents, list(plan.servers))


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.mkdir("corpus")
        for sample in [*ROOT.glob("tests/client_configs/*"), *ROOT.glob("examples/*.*")]:
            kind = {".yaml": 0, ".toml": 1}.get(sample.suffix, 3 if "gemini" in sample.name else 2)
            text = sample.read_bytes().replace(b"ile", b"")
            Path("corpus", sample.name).write_bytes(bytes([kind]) + text)
        atheris.Setup([*sys.argv, "corpus", f"-artifact_prefix={tempfile.gettempdir()}/"], one_input)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
