"""Read the charts' data back out of an HTML report, as its scripts do."""

import json
import re
import zlib
from base64 import b64decode

import numpy as np


def unpack_columns(packed):
    by_byte = np.frombuffer(zlib.decompress(b64decode(packed["numbers"])), np.uint8).reshape(8, -1)
    numbers = np.frombuffer(by_byte.T.tobytes(), "<f8")
    return [column.tolist() for column in np.split(numbers, np.cumsum(packed["lengths"])[:-1])]


def read_cards(html):
    """For each contract its cards by id, each with its series by name, and their numbers in place."""
    contracts = []
    for packed in map(json.loads, re.findall('<script type="application/json">(.*?)</script>', html)):
        columns = unpack_columns(packed)
        for card in packed["cards"].values():
            card["series"] = {
                series["name"]: {key: columns[value] if type(value) is int else value for key, value in series.items()}
                for series in card["series"]
            }
        contracts.append(packed["cards"])
    return contracts
