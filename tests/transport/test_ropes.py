import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from stream_linreg.rows.messages import Messages
from stream_linreg.transport.ropes import Ropes

texts = st.none() | st.builds(
    lambda size, seed: np.random.default_rng(seed).bytes(size), st.integers(0, 300), st.integers(0)
)


@given(st.lists(st.tuples(texts, texts, st.booleans()), max_size=30), st.binary(max_size=3))
def test_ropes_add_and_select_as_their_bytes_would(rows, between):
    firsts = Ropes.of([first for first, _, _ in rows])
    seconds = Ropes.of_messages(Messages.of([second for _, second, _ in rows]))
    chosen = np.array([is_chosen for *_, is_chosen in rows], bool)
    assert (firsts + between + seconds)[chosen].tolist() == [
        None if first is None else first + between + (second or b"")
        for first, second, is_chosen in rows
        if is_chosen
    ]
