import pytest

from collector.incidents.model.causes import Cause
from collector.query.filters import Filter
from collector.query.words import OneOfCauses, meaning_of
from tests.support.objects import at


def test_the_label_of_each_cause_finds_that_cause():
    for cause in Cause:
        (phrase,) = Filter.parse(at(0), text=cause.label).words
        assert meaning_of(phrase) == OneOfCauses((cause,))


@pytest.mark.parametrize("word", ["137", "2026", "checkout", "a/b/c/d", "/dev/shm", "no space/left"])
def test_other_words_match_only_by_their_text(word):
    assert meaning_of(word) is None
