"""From a Delta log's description of a deletion vector to where its bytes are.

deltalake's own `deletion_vectors` gives all of a table's at once, with a byte for each row.
"""

import base64
import string
from typing import Any
from urllib.parse import unquote
from uuid import UUID

from ...errors import InputError
from ...fs.paths import AnyPath
from .deletes import Deletes, InlineVector, StoredVector
from .locations import Locations

_UUID_CHARACTERS = 20
# Z85 is Python's base 85 with another alphabet.
_Z85 = string.digits + string.ascii_lowercase + string.ascii_uppercase + ".-:+=^!/*?&<>()[]{}@%$#"
_B85 = string.digits + string.ascii_uppercase + string.ascii_lowercase + "!#$%&()*+-;<=>?@^_`{|}~"
_FROM_Z85 = str.maketrans(_Z85, _B85)


def deletion_vector(descriptor: dict[str, Any], owner: AnyPath, locations: Locations) -> Deletes:
    """Locate the deletion vector of the data file `owner`."""
    kind = descriptor["storageType"]
    text = descriptor["pathOrInlineDv"]
    size = descriptor["sizeInBytes"]
    if kind == "i":
        return InlineVector(_from_z85(text)[:size], owner.name)
    if kind == "u":  # An optional folder, and then a UUID.
        folder = text[:-_UUID_CHARACTERS]
        name = f"deletion_vector_{UUID(bytes=_from_z85(text[-_UUID_CHARACTERS:]))}.bin"
        location = f"{folder}/{name}" if folder else name
    elif kind == "p":
        location = unquote(text)
    else:
        raise InputError(f"The deletion vector of {owner.name!r} is of the unknown kind {kind!r}.")
    # Without an offset, it follows the byte that gives the file's format.
    return StoredVector(locations.find(location), descriptor.get("offset") or 1, size)


def _from_z85(text: str) -> bytes:
    return base64.b85decode(text.translate(_FROM_Z85))
