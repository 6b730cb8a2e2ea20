"""Seeded uv projects, and the indexes that they draw on.

A package's bytes differ on each index, so a hash tells where it came from. Bounds are upper ones
that the oldest release meets, so that most projects have one best lock, whatever the resolver.
"""

import random
from datetime import UTC, datetime, timedelta
from pathlib import Path

import tomli_w

from tests.support import archives

NAMES = ("ant", "bee", "cod", "doe", "eel", "fox")
VERSIONS = {"1.0": 400, "2.0": 60, "3.0": 3}
EXTRAS = ("cuda_12", "Vision.X")
NEVER = "sys_platform == 'never'"


class UvProject:
    """Making one writes it into the current folder. `groups` are those to compare."""

    def __init__(self, world, seed):
        self._world, self._random = world, random.Random(seed)
        self._direct = self._random.sample(NAMES, 4)
        self._uv = {"environments": ["sys_platform == 'linux' and python_version == '3.11'"]}
        self._sources, self._indexes = {}, []
        self._optional = {EXTRAS[0]: [self._needs(self._direct[2])]}
        self._optional[EXTRAS[1]] = [f"demo[{EXTRAS[0]}]"] if self._maybe() else []
        self._dependencies = [self._needs(name) for name in self._direct[:2]]
        self._groups = {"Lint_It": [self._needs(self._direct[3])]}
        self._groups["dev"] = [{"include-group": "lint-it"}]
        self.groups = ["lint-it", "dev"]
        self._publish("simple", NAMES)
        for feature in self._random.sample(_FEATURES, self._random.randint(2, 5)):
            feature(self)
        self._keep_sources_in_use()
        project = {"name": "demo", "version": "1.0", "requires-python": ">=3.11"}
        project |= {"dependencies": self._dependencies, "optional-dependencies": self._optional}
        uv = self._uv | {"sources": self._sources, "index": self._indexes}
        tools = {"uv": uv, "cudalock": {"extras": list(EXTRAS)}}
        document = {"project": project, "dependency-groups": self._groups, "tool": tools}
        self.text = tomli_w.dumps(document)
        Path("pyproject.toml").write_text(self.text)

    def _keep_sources_in_use(self):
        """As the manual says, cudalock holds a name to its source where uv may not.

        uv drops the source with the project's own requirement, and then takes the index's package.
        """
        for name in self._sources.keys() & set(NAMES):
            for texts in (self._dependencies, self._optional[EXTRAS[0]], self._groups["Lint_It"]):
                texts[:] = [
                    t.replace("'nt'", "'posix'") if t.startswith(name) else t for t in texts
                ]
            for key in ("override-dependencies", "exclude-dependencies"):
                entries = self._uv.get(key, [])
                entries[:] = [e for e in entries if not self._unsettles(e, name)]

    def _unsettles(self, entry, name):
        is_for_one_list = self._sources[name][0].keys() & {"extra", "group"}
        return name in str(entry) and bool(isinstance(entry, dict) or is_for_one_list)

    def _maybe(self, chance=0.5):
        return self._random.random() < chance

    def _needs(self, name, markers=("", "", "", "; os_name == 'nt'", "; os_name == 'posix'")):
        extra = "[more]" if self._maybe(0.3) else ""
        return (
            name + extra + self._random.choice(["", "", "<3", "<2"]) + self._random.choice(markers)
        )

    def _requires_of(self, name):
        later = NAMES[NAMES.index(name) + 1 :]
        chosen = self._random.sample(later, min(len(later), 3))
        optional = [self._needs(other, ['; extra == "more"']) for other in chosen[:1]]
        return [self._needs(other) for other in chosen[1:]] + optional

    def _publish(self, index, names, versions=tuple(VERSIONS)):
        for name in names:
            requires = self._requires_of(name)
            for version in versions:
                moment = datetime.now(UTC) - timedelta(days=VERSIONS[version])
                dated = {"upload-time": moment.strftime("%Y-%m-%dT%H:%M:%SZ")}
                files = {f"{name}.py": f"# {index}"}
                self._world.pypi(name, version, requires, files=files, index=index, **dated)
        return f"{self._world.url}/{index}"

    def _some_versions(self):
        return tuple(VERSIONS)[: self._random.randint(1, 3)]

    def shared_index(self):
        index = self._random.choice(["company", "vendor/cpu", "vendor/cu121"])
        url = self._publish(index, self._random.sample(NAMES, 2), self._some_versions())
        if self._maybe():
            self._indexes.append({"url": url})
        else:
            self._uv["extra-index-url"] = [url]

    def default_index(self):
        self._indexes.insert(0, {"url": self._publish("mirror", NAMES), "default": True})

    def pips_own_index(self):
        self._uv["pip"] = {"extra-index-url": [self._publish("for-pip", NAMES)]}

    def explicit_index(self):
        position = self._random.randrange(4)
        name = self._direct[position]
        url = self._publish(self._random.choice(["own", "own/cpu"]), [name], self._some_versions())
        self._indexes.append({"name": "ours", "url": url, "explicit": True})
        source = {"index": "ours"}
        source |= {2: {"extra": EXTRAS[0]}, 3: {"group": "Lint_It"}}.get(position, {})
        self._sources[name] = [source]

    def flat_folder(self):
        Path("wheels").mkdir()
        for version in ("1.0", "2.0"):
            metadata = archives.metadata("kit", version, [self._needs(NAMES[-1])])
            body = archives.wheel("kit", version, "py3-none-any", metadata, {})
            Path(f"wheels/kit-{version}-py3-none-any.whl").write_bytes(body)
        self._dependencies.append(self._random.choice(["kit", "kit<2"]))
        self._uv["exclude-newer-package"] = self._uv.get("exclude-newer-package", {}) | {
            "kit": False
        }
        way = self._random.randrange(3)
        # A stranger has the name, with a release that only a first index keeps out.
        self._world.pypi("kit", "9.0" if way else "0.1")
        if way == 0:
            self._uv["find-links"] = ["wheels"]
            return
        self._indexes.append({"name": "flat", "url": "./wheels", "format": "flat"})
        if way == 2:
            self._indexes[-1]["explicit"] = True
            self._sources["kit"] = {"index": "flat"}

    def overrides(self):
        for name in self._random.sample(NAMES, 2):
            markers = ("", "", f"; {NEVER}", "; os_name == 'posix'")
            self._uv.setdefault("override-dependencies", []).append(self._needs(name, markers))

    def _scope(self):
        package = {"name": self._random.choice(["demo", *NAMES[:3]])}
        if self._maybe():
            package["version"] = self._random.choice(list(VERSIONS))
        return package

    def scoped_overrides(self):
        for _ in range(2):
            texts = [
                self._needs(name, ("", f"; {NEVER}")) for name in self._random.sample(NAMES[3:], 2)
            ]
            entry = {"package": self._scope(), "dependencies": texts}
            self._uv.setdefault("override-dependencies", []).append(entry)

    def exclusions(self):
        scoped = [{"package": self._scope(), "dependencies": self._random.sample(NAMES[2:], 2)}]
        self._uv["exclude-dependencies"] = scoped + self._random.sample(NAMES, self._maybe())

    def constraints(self):
        self._uv["constraint-dependencies"] = [
            f"{name}<3" for name in self._random.sample(NAMES, 2)
        ]

    def stated_metadata(self):
        name = self._random.choice(NAMES[:3])
        entries = [{"name": name, "version": version} for version in ("2.0", "3.0")]
        entries.append({"name": name})
        self._random.shuffle(entries)
        for entry in entries:
            entry["requires-dist"] = self._random.sample(NAMES[3:], 1)
        self._uv["dependency-metadata"] = entries

    def cutoff(self):
        day = (datetime.now(UTC) - timedelta(days=30)).strftime("%Y-%m-%d")
        self._uv["exclude-newer"] = self._random.choice(["1 week", "P90D", "36 hours", day])
        own = {self._random.choice(NAMES): self._random.choice([False, "100 days"])}
        self._uv["exclude-newer-package"] = self._uv.get("exclude-newer-package", {}) | own

    def group_for_a_later_python(self):
        self._groups["docs"] = [f"{self._random.choice(NAMES)}<2"]
        self._uv["dependency-groups"] = {"docs": {"requires-python": ">=3.12"}}

    def conflicting_groups(self):
        for version in ("1.0", "2.0"):
            self._world.pypi("gnu", version)
            self._world.pypi("gnu", version, index="mirror")
        self._groups |= {
            "old": ["gnu==1.0"],
            "new": ["gnu==2.0"],
            "legacy": [{"include-group": "old"}],
        }
        self._groups["dev"].append({"include-group": "new"})
        self._uv["conflicts"] = [[{"group": "old"}, {"group": "new"}]]
        self.groups.append("new")

    def workspace(self):
        is_own = self._maybe()
        root = Path() if is_own else Path("other")
        member = {"name": "lib", "version": "0.5", "dependencies": [self._needs(NAMES[-2])]}
        (root / "libs/lib").mkdir(parents=True)
        (root / "libs/lib/pyproject.toml").write_text(tomli_w.dumps({"project": member}))
        table = {"workspace": {"members": ["libs/*"]}}
        if is_own:
            self._uv |= table
        else:
            (root / "pyproject.toml").write_text(tomli_w.dumps({"tool": {"uv": table}}))
        self._world.pypi("lib", "9.0")
        self._dependencies.append("lib")
        self._sources["lib"] = {"workspace": is_own or "other"}


_FEATURES = [value for name, value in vars(UvProject).items() if not name.startswith("_")]
