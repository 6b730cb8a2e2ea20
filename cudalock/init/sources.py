"""An environment file's indexes and channels, as a spec gives them."""

from collections.abc import Sequence

from cudalock.formats.read.listing import Entry, Place
from cudalock.indexes.pypi.pages import default_index
from cudalock.indexes.redaction import without_credentials
from cudalock.init import stack
from cudalock.init.draft import Draft
from cudalock.inventory.files import indexes
from cudalock.inventory.files.survey import Survey
from cudalock.manifests.dependencies import dependencies
from cudalock.spec import values
from cudalock.spec.model import DEFAULT_CHANNELS
from cudalock.spec.table import Invalid


def address(draft: Draft, url: str, place: Place) -> str:
    if without_credentials(url) != url:
        draft.lose(place, f"the password in {url} is not carried over", "Put it in ~/.netrc.")
    return without_credentials(url)


def _is_default(url: str) -> bool:
    return url.rstrip("/") == default_index().rstrip("/")


def _is_pytorchs(url: str) -> bool:
    return bool(indexes.variants_in((url,))) or indexes.has_all_variants(url)


def _index(draft: Draft, url: str, place: Place) -> str:
    try:
        return "" if _is_default(url) else values.url(address(draft, url, place))
    except Invalid:
        draft.lose(place, f"the index {url} is not carried over", "A spec takes only http(s).")
        return ""


def carry_indexes(draft: Draft, survey: Survey, frameworks: Sequence[Entry]) -> None:
    listing = survey.environment.listings[0]
    if draft.source == "pip":
        url = stack.pytorch_index(survey, frameworks, draft.cuda)
        is_mirror = isinstance(url, str)
        draft.pytorch_index = _index(draft, str(url), Place(listing.file)) if is_mirror else url
    places = {url: listing.mentions.get(url, Place(listing.file)) for url in listing.sources.urls}
    for entry in survey.environment.entries:
        # A lock's addresses say where a package was, not where it must come from.
        if entry.sources is None or entry.coverage != "open" or entry.url:
            continue
        for url in entry.sources.urls:
            is_for_torch = _is_pytorchs(url) and entry.name in survey.catalog.pytorch_index.packages
            if url != entry.sources.index or is_for_torch:
                places.setdefault(url, entry.place)
            elif own := _index(draft, url, entry.place):
                draft.package_indexes[entry.name] = own
    has_torch = any(entry.name in survey.catalog.pytorch_index.packages for entry in frameworks)
    for url, place in places.items():
        if has_torch and _is_pytorchs(url):
            if not draft.pytorch_index:
                draft.drop(place, f"{url} is dropped: no build needs it")
        elif url == listing.sources.index:
            draft.index_url = _index(draft, url, place)
        elif not _is_default(url):
            fix = 'Name each package that comes from it: index.packages = { name = "URL" }.'
            draft.lose(place, f"the source {url} is not carried over", fix)


def carry_channels(draft: Draft, survey: Survey, frameworks: Sequence[Entry]) -> None:
    listing, own = survey.environment.listings[0], dependencies().channel.name
    named = [entry.channel for entry in frameworks if entry.coverage == "open"]
    # Listed after its rivals, a framework's own channel would never be used.
    names = sorted(filter(None, (*listing.channels, *named)), key=lambda name: name != own)
    channels: list[str] = []
    stand_ins: tuple[str, ...] = ()
    for name in dict.fromkeys(names):
        place = listing.mentions.get(name, Place(listing.file))
        try:
            channels.append(values.channel(address(draft, name, place)))
        except Invalid as problem:
            stand_ins = DEFAULT_CHANNELS
            fix = f"{stand_ins[0]} stands in for it, as {problem}. {problem.fix}"
            draft.lose(place, f"the channel {name} is not carried over", fix)
    channels = [name for name in dict.fromkeys((*channels, *stand_ins)) if name != "nodefaults"]
    draft.channels = channels if tuple(channels) != DEFAULT_CHANNELS else []
