"""Downloads from the Hugging Face hub. Slow to import, and needed only for a model that is not here yet."""

import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from huggingface_hub import HfApi, RepoFile, constants, errors, hf_hub_download, hf_hub_url
from huggingface_hub.utils import httpx, tqdm  # type: ignore[attr-defined]

from woodstar.errors import WoodstarError
from woodstar.formats.inside import is_inner_name
from woodstar.formats.json_file import MAX_JSON_BYTES
from woodstar.formats.source_file import require_at_most
from woodstar.progress import Bar, note
from woodstar.store import hub_cache, places, transfer
from woodstar.store.hub_name import HubName
from woodstar.store.selection import Selection, select
from woodstar.store.sizes import show_size
from woodstar.store.space import available_memory, require_disk

Q8_0_BYTES_PER_WEIGHT = 34 / 32


def download(name: HubName, *, weights: bool, hint: str, check_config: Callable[[Path], None] | None) -> Path:
    """Fetch the files that are missing, and return the model's file or folder. `hint` suggests a like-named path."""
    try:
        return _Download(name, weights).run(check_config)
    except (httpx.HTTPError, errors.OfflineModeIsEnabled, errors.LocalEntryNotFoundError) as error:
        problem = _explain(name, error)
        local = hub_cache.find_without_receipt(name, weights=weights)
        if local is None:
            raise WoodstarError(problem + hint) from error
        note(f"The hub can't confirm that the copy of {name} is whole. Using {local} as it is.")
        return local
    except errors.HFValidationError as error:
        raise WoodstarError(f"{name} is no file or folder here, and no valid hub name.{hint}") from error
    except (OSError, ValueError, errors.XetDownloadError) as error:
        raise WoodstarError(f"Downloading {name} failed: {error}. Run again to resume.") from error


class _Download:
    def __init__(self, name: HubName, weights: bool) -> None:
        self.name, self.weights = name, weights
        api = HfApi(library_name="woodstar")
        info = api.model_info(name.repository, revision=name.revision, timeout=constants.HF_HUB_ETAG_TIMEOUT)
        # Every file comes from one commit, even if the branch moves meanwhile.
        self.commit = info.sha or ""
        if not re.fullmatch(r"[0-9a-f]{40,64}", self.commit):
            raise WoodstarError(f"{constants.ENDPOINT} names no commit for {name}. Check HF_ENDPOINT.")
        self.parameters = info.safetensors.total if info.safetensors else None
        tree = api.list_repo_tree(name.repository, revision=self.commit, recursive=True)
        self.files = {file.path: file for file in tree if isinstance(file, RepoFile) and is_inner_name(file.path)}
        self.downloads = _choose_folder(name)
        self.repository = hub_cache.repository_folder(self.downloads, name)
        self.snapshot = self.repository / "snapshots" / self.commit

    def run(self, check_config: Callable[[Path], None] | None) -> Path:
        selection = select(self.name, self.files, self._fetch_small, weights=self.weights)
        wanted = [self.files[file] for file in selection.files]
        missing = [file for file in wanted if _size_of(self.snapshot / file.path) != file.size]
        if missing:
            self._require_writable()
            if check_config is not None and self.weights and not selection.model:
                self._check_config(check_config)
            total = sum(file.size for file in missing)
            here = sum(transfer.bytes_here(blob, file.size) for file in missing if (blob := self._blob(file)))
            self._announce(selection, total - here)
            with Bar("Downloading", total, done=here) as bar:
                for file in missing:
                    self._fetch(file, bar)
        sizes = {file.path: file.size for file in wanted}
        hub_cache.write_receipt(self.repository, self.name, self.commit, selection.model, sizes, weights=self.weights)
        return self.snapshot / selection.model

    def _require_writable(self) -> None:
        if obstacle := _obstacle(self.repository):
            raise WoodstarError(
                f"Downloading {self.name} needs a folder, but {self.downloads} can't be written ({obstacle}). "
                "Set HF_HOME to another."
            )

    def _check_config(self, check: Callable[[Path], None]) -> None:
        folder = self._fetch_small("config.json").parent
        try:
            check(folder)
        except WoodstarError as error:
            raise WoodstarError(f"{self.name} cannot run, so its weights were not downloaded. {error}") from None

    def _announce(self, selection: Selection, size: int) -> None:
        work = f"Downloading {self.name}"
        require_disk(work, size, self.downloads, "Free some space, or set HF_HOME to a larger disk.")
        message = f"{work}{f' ({selection.model})' if selection.model else ''}: {show_size(size)} to {self.downloads}."
        if self.weights:
            running = sum(self.files[file].size for file in selection.files)
            message += f" Running it takes about {show_size(running)} of memory, and as much disk again in the cache"
            if self.parameters and not selection.model:
                message += f" ({show_size(round(self.parameters * Q8_0_BYTES_PER_WEIGHT))} as q8_0, the default)"
            message += f"; {show_size(available_memory())} of memory is available."
        note(message)

    def _fetch_small(self, path: str) -> Path:
        require_at_most(Path(self.name.repository, path), self.files[path].size, MAX_JSON_BYTES, "bytes")
        return self._hub_download(self.files[path], quiet=True)

    def _fetch(self, file: RepoFile, bar: Bar) -> None:
        if blob := self._blob(file):
            url = hf_hub_url(self.name.repository, file.path, revision=self.commit)
            transfer.fetch_blob(url, blob, file.size, bar, shown_as=f"{file.path} of {self.name}")
            self._hub_download(file, quiet=True)  # finds the blob, and links it into the snapshot
        elif file.size > constants.MAX_HTTP_DOWNLOAD_SIZE:
            bar.close()  # only huggingface_hub's Xet client can fetch it, under a bar of its own
            self._hub_download(file, quiet=False)
            bar.advance(file.size)
        else:
            self._hub_download(file, quiet=True)
            bar.advance(file.size)

    def _blob(self, file: RepoFile) -> Path | None:
        """Where a large file is kept, under its SHA-256. None for one that huggingface_hub must fetch itself."""
        if (
            file.lfs
            and re.fullmatch(r"[0-9a-f]{64}", file.lfs.sha256)
            and file.size <= constants.MAX_HTTP_DOWNLOAD_SIZE
        ):
            return self.repository / "blobs" / file.lfs.sha256
        return None

    def _hub_download(self, file: RepoFile, *, quiet: bool) -> Path:
        fetch = partial(
            hf_hub_download,
            self.name.repository,
            file.path,
            revision=self.commit,
            cache_dir=self.downloads,
            library_name="woodstar",
            tqdm_class=partial(tqdm, disable=True) if quiet else None,
        )
        path = self.snapshot / file.path
        fetch()
        if _size_of(path) != file.size:  # an earlier copy was damaged
            fetch(force_download=True)
        return path


def _choose_folder(name: HubName) -> Path:
    """The first that can be written. A read-only one is no fault yet: it may hold all that is needed."""
    folders = places.download_folders()
    if not folders:
        raise WoodstarError(f"Downloading {name} needs a folder, but there is no home folder. Set HF_HOME to one.")
    held = [repository.parent for repository in hub_cache.repository_folders(name)]
    if held and hub_cache.find_without_receipt(name, weights=True):
        return held[0]
    return next((each for each in folders if not _obstacle(hub_cache.repository_folder(each, name))), folders[0])


def _obstacle(folder: Path) -> str | None:
    """Why a repository's folder can't be written."""
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        return None if os.access(folder if folder.exists() else folder.parent, os.W_OK) else "it is read-only"
    except OSError as error:
        return error.strerror


def _size_of(path: Path) -> int | None:
    return path.stat().st_size if path.is_file() else None


def _explain(name: HubName, error: Exception) -> str:
    page = f"{constants.ENDPOINT}/{name.repository}"
    log_in = "set HF_TOKEN or run `hf auth login`"
    match error:
        case errors.GatedRepoError():
            return f"{name.repository} is gated. Ask for access at {page}, then {log_in}."
        case errors.RevisionNotFoundError():
            return f"{name.repository} has no branch, tag or commit named {name.revision}. See {page}."
        case errors.RepositoryNotFoundError():
            return f"{name} is no file or folder here, and the hub has no such repository. If it is private, {log_in}."
        case errors.HfHubHTTPError(response=response):
            advice = f"Check the name; if it needs a token, {log_in}" if response.is_client_error else "Try again later"
            answer = f"{response.status_code} {response.reason_phrase}"
            return f"{name} is not here, and {constants.ENDPOINT} answered {answer}. {advice}."
        case errors.OfflineModeIsEnabled():
            return f"{name} is not here, and HF_HUB_OFFLINE forbids downloading it. Unset that, or give a local model."
        case _:
            cause = str(error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) else error)
            return (
                f"{name} is not here in full, and {constants.ENDPOINT} can't be reached ({cause or 'no answer'}). "
                "Check the network and run again; a download resumes where it stopped."
            )
