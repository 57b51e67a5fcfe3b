"""Stored recordings with absurd content and right checksums."""

import copy
import gzip
from functools import cache

import msgspec
from msgspec import inspect

from mpiwhy.recording.format import file_head, frame
from mpiwhy.recording.reader import read_files
from mpiwhy.recording.records import KINDS
from mpiwhy.recording.store import SUFFIX
from tests.support.store_recordings import STORE, payloads

NAMES = sorted({path.name.rsplit(".", 2)[0] for path in STORE.glob("*.gz")})
INTEGERS = (-(2**63), -1, 0, 0, 1, 2, 7, 8191, 8192, 10**6, 10**9, 10**12, 2**63 - 1, 2**64 - 1)
FLOATS = (
    *map(float, ("nan", "inf", "-inf")),
    *(-1e308, -1e9, -1.0, 0.0, 0.0, 5e-324, 1e-9, 1.0, 1e5, 1e9, 1e18, 1e308),
)
TEXTS = (
    *("", "", " ", "0", "1", "-1", "7", "999999999", "9" * 5000, "²", "x", "-", ":", "=", ","),
    *("0-8191", "0-99999999999", "3-1", "a\nb", "\0", "\x1b[2J", "[/red]", "\\", "(", "{}", "%s"),
    *("-n", "--host", "n[1-999999][1-999999]", "mpirun", "srun", "sh", "MPI_Finalize"),
)
_TYPES = inspect.multi_type_info(KINDS)


@cache
def _payloads(name):
    paths = sorted(STORE.glob(f"{name}.*.gz"))
    return [payloads(gzip.decompress(path.read_bytes())) for path in paths]


def decoded(name):
    """The records of each file."""
    return [
        [msgspec.msgpack.decode(payload, type=KINDS[kind]) for kind, payload in frames]
        for frames in _payloads(name)
    ]


def reread(files):
    contents = (file_head() + b"".join(map(frame, records)) for records in files)
    return read_files([], {f"{at}{SUFFIX}": data for at, data in enumerate(contents)})


def _changed_items(items, item_type, chance):
    at = chance.randrange(len(items) or 1)
    if items and chance.random() < 0.7:
        return [*items[:at], _changed(items[at], item_type, chance), *items[at + 1 :]]
    return chance.choice([[], items[:at], items[at + 1 :], items * 2, items[::-1]])


def _changed_entries(entries, kind, chance):
    if not entries or chance.random() < 0.1:
        return {}
    key = chance.choice(list(entries))
    others = {each: value for each, value in entries.items() if each != key}
    if chance.random() < 0.7:
        return {**entries, key: _changed(entries[key], kind.value_type, chance)}
    return chance.choice([others, {**others, _changed(key, kind.key_type, chance): entries[key]}])


def _changed(value, kind, chance):
    """Another value of the same type."""
    match kind:
        case inspect.UnionType():
            is_plain = not isinstance(kind.types[0], inspect.TupleType | inspect.StructType)
            if chance.random() < 0.3 or (value is None and not is_plain):
                return None
            return _changed(value, kind.types[0], chance)
        case inspect.BoolType():
            return not value
        case inspect.IntType():
            near = min(max((value or 0) + chance.choice((-1, 1)), -1), 2**62)
            return chance.choice((*INTEGERS, near, near, near))
        case inspect.FloatType():
            return chance.choice((*FLOATS, *((value or 0.0) + s for s in (-99, -1, 1, 99))))
        case inspect.StrType():
            return chance.choice(TEXTS)
        case inspect.BytesType():
            noise = chance.randbytes(len(value))
            return chance.choice(
                (b"", value[1:], noise, noise, bytes(len(value)), b"\xff" * len(value))
            )
        case inspect.StructType():
            field = chance.choice(kind.fields)
            new = _changed(getattr(value, field.name), field.type, chance)
            changed = copy.copy(value)  # `replace` would refuse what the reader must
            msgspec.structs.force_setattr(changed, field.name, new)
            return changed
        case inspect.TupleType():
            at = chance.randrange(len(value))
            return (*value[:at], _changed(value[at], kind.item_types[at], chance), *value[at + 1 :])
        case inspect.DictType():
            return _changed_entries(value or {}, kind, chance)
    return _changed_items(list(value or []), kind.item_type, chance)


def mutate(records, chance):
    """Changes one record or many of a kind, or drops, repeats, reorders or reparents them."""
    kind = chance.choice(sorted({type(record) for record in records}, key=KINDS.index))
    places = [at for at, record in enumerate(records) if type(record) is kind]
    one, action = chance.choice(places), chance.random()
    if action < 0.7:
        state = chance.getrandbits(32)
        for at in chance.choice([[one], places, places[places.index(one) :]]):
            records[at] = _changed(records[at], _TYPES[KINDS.index(kind)], type(chance)(state))
    elif action < 0.82:
        dropped = chance.choice([[one], places, places[1:], places[:-1]])
        records[1:] = [record for at, record in enumerate(records) if at and at not in dropped]
    elif action < 0.87:
        records.insert(chance.randint(1, len(records)), records[one])
    elif action < 0.93:
        for at, record in zip(places, [records[at] for at in reversed(places)], strict=True):
            records[at] = record
    elif family := [record for record in records if hasattr(record, "parent")]:
        setattr(chance.choice(family), chance.choice(("parent", "id")), chance.choice(family).id)


def mutant(chance):
    files = decoded(chance.choice(NAMES))
    for _ in range(chance.choice((1, 1, 2, 4))):
        mutate(chance.choice(files), chance)
    return files
