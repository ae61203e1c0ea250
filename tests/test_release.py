"""Programs written against the first release, b599249, still find what they use.

`names.txt` has a line for each name that it exported, each of their public methods, and each
function of `maths`, as `module:name(arguments)`. Lines are never changed or removed.
"""

import importlib
import inspect
import operator
import re
from pathlib import Path

import pytest

import pola_eqx

RELEASED = (Path(__file__).parent / "runs/released/names.txt").read_text().splitlines()
LINE = re.compile(r"(?P<module>[\w.]+):(?P<name>[\w.]+)(?:\((?P<arguments>.*)\))?")


@pytest.mark.parametrize("line", RELEASED, ids=lambda line: line.partition("(")[0])
def test_a_released_name_is_where_it_was_and_takes_the_same_arguments(line):
    module, name, arguments = LINE.fullmatch(line).groups()
    found = operator.attrgetter(name)(importlib.import_module(module))
    if "." not in name and module != "pola_eqx.maths":
        assert name in pola_eqx.__all__
        assert getattr(pola_eqx, name) is found
    if arguments is None:
        return

    signature = inspect.signature(found.__init__ if isinstance(found, type) else found)
    itself = ["self"] if "self" in signature.parameters else []
    positional, _, keyword_only = (re.findall(r"\w+", part) for part in arguments.partition("*"))
    positional = itself + positional
    signature.bind(**dict.fromkeys(positional + keyword_only))
    in_order = signature.bind(*positional, **dict.fromkeys(keyword_only)).arguments
    assert [in_order[argument] for argument in positional] == positional
