import copy

from pcbscope.core.cache import BoundedCache


def test_bounded_cache_evicts_the_least_recently_used_entry():
    cache = BoundedCache(2)
    for key in "abac":
        cache.get_or_create(key, lambda: "first")
    assert [cache.get_or_create(key, lambda: "second") for key in "acb"] == ["first", "first", "second"]


def test_bounded_cache_is_empty_after_copying():
    cache = BoundedCache(2)
    cache.get_or_create("key", lambda: "first")
    assert copy.deepcopy(cache).get_or_create("key", lambda: "second") == "second"
