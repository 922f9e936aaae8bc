"""Reads a pretrained model's files from a local directory or the Hugging Face Hub."""

import codecs
import os
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from schemas.support.errors import UserError, to_single_line

if TYPE_CHECKING:
    from huggingface_hub.errors import HfHubHTTPError

DEFAULT_MODEL = "flan-t5-small"
MODEL_ALIASES = {
    "smollm2-135m": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "smollm2-360m": "HuggingFaceTB/SmolLM2-360M-Instruct",
    "smollm2-1.7b": "HuggingFaceTB/SmolLM2-1.7B-Instruct",
    "smollm3-3b": "HuggingFaceTB/SmolLM3-3B",
    "granite-4.0-350m": "ibm-granite/granite-4.0-350m",
    "granite-4.0-1b": "ibm-granite/granite-4.0-1b",
    "qwen2.5-0.5b": "Qwen/Qwen2.5-0.5B-Instruct",
    "qwen2.5-1.5b": "Qwen/Qwen2.5-1.5B-Instruct",
    "qwen3-0.6b": "Qwen/Qwen3-0.6B",
    "qwen3-1.7b": "Qwen/Qwen3-1.7B",
    "flan-t5-small": "google/flan-t5-small",
    "flan-t5-base": "google/flan-t5-base",
    "t5-small": "google-t5/t5-small",
}
_NAME_HINT = f"pass a directory, OWNER/NAME, or one of {', '.join(MODEL_ALIASES)}"
_CONNECTION_HINT = "check the network connection, or set HF_HUB_OFFLINE=1 to use only cached files"


class MissingFileError(UserError):
    """The model does not contain the requested file, or in offline mode the cache does not."""


class NotCachedError(MissingFileError):
    """In offline mode, it is unknown whether the model contains the requested file."""


def resolve_model_id(name: str) -> str:
    """Returns the absolute path if `name` is a directory, and otherwise the Hub repository id."""
    return os.path.abspath(name) if os.path.isdir(name) else MODEL_ALIASES.get(name, name)


class ModelRepository(NamedTuple):
    """A pretrained model's local directory or Hub repository."""

    name: str
    revision: str = ""  # a Hub commit hash; "" for the latest commit, or for a local directory

    def pin_revision(self) -> "ModelRepository":
        """Resolves `revision` to a commit hash, so that all files come from the same commit."""
        commit_hash = self.fetch_file("config.json").parent.name  # The Hub cache has one snapshot directory per commit.
        return ModelRepository(resolve_model_id(self.name), "" if os.path.isdir(self.name) else commit_hash)

    def fetch_file(self, file_name: str) -> Path:
        """Returns the local path of `file_name`. A Hub file is downloaded once, into the Hugging Face cache."""
        model_id = resolve_model_id(self.name)
        if os.path.isdir(model_id):
            path = Path(model_id, file_name)
            if path.is_file():
                return path
        elif downloaded_path := self._download_file(model_id, file_name):
            return downloaded_path
        raise MissingFileError(f"{model_id} has no {file_name}: use a complete model saved by transformers")

    def read_json[Record](self, file_name: str, record_type: type[Record], description: str) -> Record:
        """Parses a JSON file. `record_type` accepts only supported values, which `description` names in the error."""
        path = self.fetch_file(file_name)
        try:
            return msgspec.json.decode(path.read_bytes().removeprefix(codecs.BOM_UTF8), type=record_type)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise UserError(f"{path} does not describe {description}: {error}") from None

    def _download_file(self, model_id: str, file_name: str) -> Path | None:
        """Returns None if the repository exists but has no such file."""
        import huggingface_hub
        from huggingface_hub import errors

        try:
            # The cache also records which files a commit lacks, but `hf_hub_download` would ask the Hub again.
            if self.revision and (
                huggingface_hub.try_to_load_from_cache(model_id, file_name, revision=self.revision)
                is huggingface_hub._CACHED_NO_EXIST
            ):
                return None
            return Path(huggingface_hub.hf_hub_download(model_id, file_name, revision=self.revision or None))
        except errors.HFValidationError:
            raise UserError(
                f"the pretrained model {self.name} is neither a local directory nor a Hub id: {_NAME_HINT}"
            ) from None
        except errors.RemoteEntryNotFoundError:
            return None
        except (OSError, errors.HTTPError) as error:
            # Most HTTP errors are only the cause of a LocalEntryNotFoundError.
            cause = (error.__cause__ or error) if isinstance(error, errors.LocalEntryNotFoundError) else error
        prefix = f"cannot download {file_name} of {model_id} from the Hugging Face Hub"
        if isinstance(cause, errors.OfflineModeIsEnabled):
            raise NotCachedError(f"{prefix}, and it is not in the cache: unset HF_HUB_OFFLINE")
        if not isinstance(cause, errors.HfHubHTTPError):
            raise UserError(f"{prefix} ({to_single_line(cause) or type(cause).__name__}): {_CONNECTION_HINT}")
        status_code = cause.response.status_code
        # A mirror omits the header that distinguishes a missing file from a missing repository or revision.
        if status_code == 404 and self.revision and type(cause) is errors.HfHubHTTPError:
            return None
        raise UserError(f"{prefix} (HTTP {status_code}): {_get_http_hint(cause, model_id)}")


def _get_http_hint(error: "HfHubHTTPError", model_id: str) -> str:
    from huggingface_hub import errors

    status_code = error.response.status_code
    if isinstance(error, errors.GatedRepoError):
        return f"the model is gated, so request access at https://huggingface.co/{model_id} and set HF_TOKEN"
    if isinstance(error, errors.RevisionNotFoundError):
        return "the revision no longer exists, so build the shards again"
    # Without a token, the Hub answers 401 for a repository that does not exist.
    if status_code == 404 or isinstance(error, errors.RepositoryNotFoundError):
        return f"it is neither a local directory nor a visible repository, so set HF_TOKEN or {_NAME_HINT}"
    if status_code in (401, 403):
        return "access is denied, so check that HF_TOKEN, and any proxy or mirror, allow this model"
    return "try again later, or pass a local model directory"
