"""Fill sdists.jsonl: build each sdist of read_sdists.txt whose files do not state its requirements.

python -m tools.measure_sdists
"""

import time
from pathlib import Path

from packaging.utils import parse_sdist_filename

from cudalock.indexes.pypi.repository import open_repository, user_index
from cudalock.manifests import saving, store
from cudalock.manifests.sdists import SDISTS, MeasuredSdist
from cudalock.prove.sandbox import Sandbox
from cudalock.prove.scratch import scratch_folder
from cudalock.prove.sdists import MetadataBuilder
from tools.read_sdists import LIST


def main() -> None:
    rows = []
    with open_repository() as repository, scratch_folder() as scratch:
        index = repository.http.register(user_index(Path.cwd())).rstrip("/")
        builder = MetadataBuilder(repository, Sandbox(scratch, time.monotonic() + 3600), print)
        for file_name in LIST.read_text("utf-8").split():
            name, _ = parse_sdist_filename(file_name)
            file = next(each for each in repository.files(index, name) if each.name == file_name)
            stated = repository.metadata(name, file)
            if not stated.known and (built := builder(name, file, stated)):
                about = built.requires, built.extras, built.build_requires
                rows.append(MeasuredSdist(file_name, repository.with_hash(file).sha256, *about))
    saving.add_rows(store.SHIPPED, SDISTS, rows, replacing=True)


if __name__ == "__main__":
    main()
