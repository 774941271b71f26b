import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import gateways as benchmark
from talentry import Tool
from talentry.gateways import ToolGateway
from talentry.search import embeddings, semantic
from talentry.search.lexical import Document, LexicalIndex
from talentry.search.words import terms
from tests.support import shared_data

CATALOGUE = {
    "weather.getForecast": ("Predicts the coming days.", {"unit": {"enum": ["kelvin"]}}),
    "cancel_booking": ("Calls off a reservation.", {"guest": {"properties": {"passport": {}}}}),
    "listIssues": ("Lists GitHub entries at the café.", {}),
    "tianqi": ("查询城市的天气预报", {}),
    "tuikuan": ("为订单办理退款", {}),
    "chaek": ("책을 검색합니다", {}),
    "yeyak": ("호텔 예약을 취소합니다", {}),
}


def tools():
    return [Tool.from_schema(name, text, {"properties": given}, dict) for name, (text, given) in CATALOGUE.items()]


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("FORECASTS", "weather.getForecast"),
        ("in kelvin", "weather.getForecast"),
        ("I cancelled", "cancel_booking"),
        ("passports", "cancel_booking"),
        ("github", "listIssues"),
        ("cafe entry", "listIssues"),
        ("明天北京天气怎么样", "tianqi"),
        ("我要退款", "tuikuan"),
        ("책 찾아줘", "chaek"),
        ("예약 취소해 주세요", "yeyak"),
        ("what is the", None),
        ("\ud800", None),
        ("", None),
    ],
)
async def test_words(query, best):
    assert [tool.name for tool in await ToolGateway(tools()).search(query, limit=1)] == ([best] if best else [])


def test_inflections_share_a_term_and_unrelated_words_do_not():
    assert terms("refunded addresses cancellation") == terms("refunds address cancel")
    assert set(terms("bill file news station plane")).isdisjoint(terms("billion fill new state plan"))


def test_a_very_long_word_is_not_stemmed():
    assert terms(word := "ay" * 100_000 + "ings") == [word]


@given(st.lists(st.tuples(st.sampled_from("abcd"), st.none() | st.sampled_from(["red fox", "red", "fox den 3"]))))
def test_an_index_that_was_changed_ranks_like_a_fresh_one(changes):
    changed, fresh = LexicalIndex(), LexicalIndex()
    for key, text in changes:
        changed.add(key, Document(key, text)) if text else changed.remove(key)
    for key, text in dict(changes).items():
        text and fresh.add(key, Document(key, text))
    assert changed.scores("red fox 3") == fresh.scores("red fox 3")


async def test_meaning_with_vectors_kept_on_disk(embedder, monkeypatch, tmp_path, caplog):
    embedded, embed = [], embeddings.embed
    monkeypatch.setattr(embeddings, "embed", lambda text: embedded.append(text) or embed(text))
    monkeypatch.setattr(semantic, "cache_file", lambda: tmp_path / "vectors.sqlite")

    async def embeddings_made():
        embedded.clear()
        [best] = await ToolGateway(tools(), semantic=True).search("will it rain tomorrow", limit=1)
        assert best.name == "weather.getForecast"
        return len(set(embedded)) - 1

    assert await ToolGateway(tools()).search("will it rain tomorrow") == []
    texts = len(CATALOGUE)
    assert [await embeddings_made(), await embeddings_made()] == [texts, 0]
    semantic.cache_file().write_bytes(b"damaged" * 100)
    assert (await embeddings_made(), "cannot be cached" in caplog.text) == (texts, True)


async def test_the_shared_catalogue():
    shared_data("tools")
    catalogue, asked = benchmark.catalogue(), benchmark.queries("report")
    gateway = ToolGateway(catalogue)
    assert benchmark.recall_at(5, asked, await benchmark.ranked(gateway, asked)) >= 0.87
    behind = await benchmark.first_request_bytes(talents=[gateway])
    assert behind < await benchmark.first_request_bytes(tools=catalogue) / 100
