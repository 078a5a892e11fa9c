"""From a model's name to its files."""

import json
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from megaloom.errors import InputError, MachineError

_CONFIGS = ["config.json", "generation_config.json", "adapter_config.json", "*quant*_config.json"]
_TOKENIZER = ["tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.*"]
_TEMPLATES = "additional_chat_templates/*.jinja"
_INDEX = "model.safetensors.index.json"


def read_json(path: Path) -> dict[str, Any]:
    """An object, which is empty if there is no such file."""
    if not path.is_file():
        return {}
    try:
        contents = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{path}: cannot be read as JSON: {error}") from None
    if not isinstance(contents, dict):
        raise InputError(f"{path}: must hold a JSON object")
    return contents


def is_bundle(name: str) -> bool:
    return (Path(name) / "kernels/package.bin").is_file()


def is_hub_id(name: str) -> bool:
    return re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) is not None and not Path(name).exists()


def _download(model_id: str, patterns: Iterable[str]) -> Path:
    # Imported here, so that a server with a folder is ready sooner.
    from huggingface_hub import errors, hf_hub_download, snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    bars = ExitStack()  # the library leaves some open

    class LateBar(tqdm):
        """Shows in a log too, though seldom. Files that are cached show none."""

        def __init__(self, *arguments: Any, **settings: Any) -> None:
            self._due = time.monotonic() + 2
            settings |= {"disable": bool(settings.get("disable")), "leave": False}
            settings |= {} if sys.stderr.isatty() else {"position": 0}  # a log has no cursor to move
            super().__init__(*arguments, **settings)  # type: ignore[no-untyped-call]
            bars.callback(self.close)

        def display(self, *arguments: Any, **settings: Any) -> Any:
            if time.monotonic() < self._due:
                return False
            self._due = 0 if sys.stderr.isatty() else time.monotonic() + 10
            return super().display(*arguments, **settings)

    try:
        with bars:
            # The commit that the config comes from. A mirror may name a newer one, whose files it lacks.
            commit = None
            with suppress(errors.EntryNotFoundError):
                commit = Path(hf_hub_download(model_id, "config.json", tqdm_class=LateBar)).parent.name
            return Path(snapshot_download(model_id, revision=commit, allow_patterns=list(patterns), tqdm_class=LateBar))
    except errors.GatedRepoError:
        raise InputError(f"{model_id} is gated: accept its terms on huggingface.co, then run: hf auth login") from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise InputError(f"{model_id}: no such folder or Hugging Face model; if private, run: hf auth login") from None
    except Exception as error:  # of the network, the disk or the hub's own storage client
        raise MachineError(f"cannot download {model_id}: {error}") from error


def download_tokenizer(model_id: str) -> Path:
    return _download(model_id, [*_TOKENIZER, _TEMPLATES])


def download(model_id: str, check: Callable[[str], None]) -> Path:
    """Only the files that are used. `check` gets a folder with the configs alone, before any weight is fetched."""
    folder = _download(model_id, [*_CONFIGS, *_TOKENIZER, _TEMPLATES, _INDEX])
    named = read_json(folder / "config.json").get("transformers_weights")
    shards = read_json(folder / _INDEX).get("weight_map") or {"": "model.safetensors"}
    weights = {str(named)} if named else set(map(str, shards.values()))
    if all((folder / name).is_file() for name in weights):
        return folder
    if not (folder / "config.json").is_file():
        raise InputError(f"{model_id} has no config.json, so it is no transformers model; GGUF is not supported")
    with tempfile.TemporaryDirectory() as configs:
        for path in (path for pattern in _CONFIGS for path in folder.glob(pattern)):
            shutil.copy(path, configs)
        try:
            if not named:
                check(configs)
        except InputError as error:
            raise InputError(str(error).replace(configs, model_id)) from None
    folder = _download(model_id, weights)
    if not any(folder.glob("*.safetensors")):
        raise InputError(f"{model_id} has no weights in model.safetensors or its shards, the only format supported")
    return folder
