import pytest

from ranvier.pool import Pool


def test_a_thing_is_lent_again_only_when_idle_and_sound():
    pool = Pool(lambda key: [key])
    with pool.borrow("a") as first, pool.borrow("a") as second:
        assert first is not second
    with pool.borrow("b") as other, pool.borrow("a") as again:
        assert other == ["b"]
        assert again is first
    with pytest.raises(KeyboardInterrupt), pool.borrow("b"):
        raise KeyboardInterrupt
    with pool.borrow("b") as fresh:
        assert fresh is not other
