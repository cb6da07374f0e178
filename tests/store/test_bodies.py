from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from rolecast.core.calls import Call
from rolecast.core.secrets import Secrets
from rolecast.store.bodies import pack, unpack

PARTS = st.sampled_from([b"}", b"\\n", b"\\", b"n", b"\0", b"\xff", "é".encode(), b"\xc3", b'{"a": 1', b"x" * 1500])
BODIES = st.lists(PARTS, max_size=8).map(b"".join)


@settings(max_examples=150, derandomize=True, database=None, deadline=None)
@given(st.lists(st.tuples(BODIES, BODIES), max_size=12))
def test_any_bodies_come_back_byte_for_byte(bodies):
    bare = [Call("openai", "a", None, None, 0.0, 0.0)] * len(bodies)
    calls = [replace(call, request=request, reply=reply) for call, (request, reply) in zip(bare, bodies, strict=True)]
    assert unpack(bare, pack(calls, Secrets({}))) == calls
