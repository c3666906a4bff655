import http.client
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from collector.kubeclient.http_reply import HttpReply
from collector.kubeclient.responses import Unreachable

OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
FRAMED = [
    OK + b"Content-Length: 5\r\n\r\nab\ncd",
    CHUNKED + b"3;name=value\r\nab\n\r\n2\r\ncd\r\n0\r\nTrailer: x\r\n\r\n",
    b"HTTP/1.1 103 Early Hints\r\nContent-Length: 1\r\n\r\n" + OK + b"content-length:5\n\nab\ncd",
]


def read(wire, size=100_000):
    """The server closes the connection after `wire`."""
    reply = HttpReply(max_body_bytes=10)
    for start in range(0, len(wire), size):
        reply.feed(wire[start : start + size])
    if not reply.is_complete:
        reply.feed(b"")
    return reply


@pytest.mark.parametrize("wire", FRAMED)
def test_a_reply_is_the_same_however_it_arrives(wire):
    replies = [read(wire, size) for size in range(1, len(wire) + 1)]
    assert {(reply.status, reply.body, reply.stays_open) for reply in replies} == {(200, b"ab\ncd", True)}


@pytest.mark.parametrize("wire", FRAMED)
def test_a_reply_that_is_cut_anywhere_is_an_error(wire):
    for length in range(len(wire)):
        with pytest.raises((http.client.IncompleteRead, http.client.RemoteDisconnected)):
            read(wire[:length])


@pytest.mark.parametrize(
    "wire",
    [
        OK + b"\r\nab",
        OK + b"Connection: Close\r\nContent-Length: 2\r\n\r\nab",
        OK + b"Content-Length: 2\r\n\r\nab and more",
        b"HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nab",
    ],
)
def test_a_connection_is_not_used_again_unless_that_is_safe(wire):
    reply = read(wire)
    assert (reply.body, reply.stays_open) == (b"ab", False)


@pytest.mark.parametrize(
    ("wire", "error"),
    [
        (b"SSH-2.0-OpenSSH\r\n", http.client.BadStatusLine),
        (OK + b"a" * 10_000, http.client.LineTooLong),
        (CHUNKED + b"-1\r\n\r\n0\r\n\r\n", http.client.HTTPException),
        (CHUNKED + b"1\r\nab\r\n0\r\n\r\n", http.client.HTTPException),
        (CHUNKED + b"1\r\na\r\n" * 11, Unreachable),
        (OK + b"\r\n" + b"a" * 11, Unreachable),
    ],
)
def test_a_damaged_or_large_reply_is_refused(wire, error):
    with pytest.raises(error) as caught:
        read(wire)
    assert caught.type is error


@given(st.sampled_from(FRAMED), st.integers(0, 100), st.binary(max_size=20))
def test_no_damage_gives_another_kind_of_error_or_too_large_a_body(wire, at, damage):
    with suppress(http.client.HTTPException, Unreachable):
        assert len(read(wire[:at] + damage + wire[at + 1 :]).body) <= 10
