from collector.incidents.engine.queue import WorkQueue
from tests.support.objects import at


def queued_at(queue, second):
    queue.promote_due(at(second))
    return list(queue.queued)


def test_a_replaced_or_cancelled_time_does_not_come_due():
    queue = WorkQueue("abc")
    for key, due in (("a", at(1)), ("b", at(2)), ("c", at(3)), ("a", at(5)), ("b", None)):
        queue.add_at(key, due)
    assert [queued_at(queue, second) for second in (2, 4, 5)] == [[], ["c"], ["c", "a"]]


def test_a_deadline_never_postpones_a_key():
    queue = WorkQueue("ab")
    for key, second in (("a", 1), ("a", 9), ("b", 9), ("b", 2)):
        queue.add_by(key, at(second))
    assert [queued_at(queue, second) for second in (0, 1, 2)] == [[], ["a"], ["a", "b"]]


def test_replaced_times_do_not_pile_up():
    queue = WorkQueue("a")
    for second in range(100):
        queue.add_at("a", at(second))
    assert (len(queue._by_due_time) <= 2, queued_at(queue, 98), queued_at(queue, 99)) == (True, [], ["a"])
