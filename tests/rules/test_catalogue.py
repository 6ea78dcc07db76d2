import msgspec
import pytest

from proxy.simulator import Reply
from routing_rules import litellm_prices
from routing_rules.loader import load_rules
from tests.support.simulated_api import Api, assistant, text, user

CATALOGUE = load_rules("balanced").catalogue


def per_million(model, prompt_tokens=0):
    """Input, output, read, 5-minute write and 1-hour write."""
    prices = msgspec.structs.astuple(model.prices_at(prompt_tokens))
    return pytest.approx(tuple(price * 1e6 for price in prices))


@pytest.mark.parametrize(
    ("name", "rank", "prices", "min_cacheable", "token_scale"),
    [
        ("fable-5-2", 3, (8, 40, 0.2, 10, 16), 512, 1.3),
        ("mythos-5-2", 3, (8, 40, 0.2, 10, 16), 512, 1.3),
        ("mythos-5-1", 3, (10, 50, 0.25, 12.5, 20), 512, 1.3),
        ("fable-5", 3, (10, 50, 1, 12.5, 20), 512, 1.3),
        ("opus-5-6", 2, (4, 20, 0.2, 5, 8), 512, 1.3),
        ("opus-5-5", 2, (4, 20, 0.2, 5, 8), 512, 1.3),
        ("opus-5", 2, (5, 25, 0.5, 6.25, 10), 512, 1.3),
        ("opus-4-8", 2, (5, 25, 0.5, 6.25, 10), 1024, 1.3),
        ("opus-4-7", 2, (5, 25, 0.5, 6.25, 10), 2048, 1.3),
        ("opus-4-6", 2, (5, 25, 0.5, 6.25, 10), 4096, 1.0),
        ("opus-4-5-20251101", 2, (5, 25, 0.5, 6.25, 10), 4096, 1.0),
        ("sonnet-5-6", 1, (2, 10, 0.1, 2.5, 4), 512, 1.3),
        ("sonnet-5-5", 1, (2, 10, 0.1, 2.5, 4), 512, 1.3),
        ("sonnet-5", 1, (2, 10, 0.2, 2.5, 4), 1024, 1.3),
        ("sonnet-4-6", 1, (3, 15, 0.3, 3.75, 6), 1024, 1.0),
        ("haiku-5-5", 0, (0.1, 0.5, 0.01, 0.125, 0.2), 512, 1.3),
        ("haiku-4-5-20251001", 0, (1, 5, 0.1, 1.25, 2), 4096, 1.0),
    ],
)
def test_published_figures(name, rank, prices, min_cacheable, token_scale):
    model = CATALOGUE.get(f"claude-{name}")
    assert per_million(model) == prices
    assert (model.rank, model.min_cacheable, model.token_scale) == (
        rank,
        min_cacheable,
        token_scale,
    )


def test_only_haiku_5_5_costs_more_for_long_prompts():
    haiku = CATALOGUE.get("claude-haiku-5-5")
    assert haiku.prices_at(100_000) == haiku.prices_at(0)
    assert per_million(haiku, 100_001) == (0.5, 2.5, 0.05, 0.625, 1)
    models = map(CATALOGUE.get, CATALOGUE.ids)
    assert [m for m in models if m.prices_at(900_000) != m.prices_at(0)] == [haiku]


def test_surcharges():
    assert [CATALOGUE.geo_multiplier(geo) for geo in ("us", "global", None)] == [1.1, 1, 1]
    assert CATALOGUE.web_search_usd * 1000 == 10
    doubled = {name for name in CATALOGUE.ids if CATALOGUE.get(name).fast_multiplier == 2}
    names = ("opus-5", "opus-5-5", "opus-5-6", "fable-5-2", "mythos-5-2")
    assert doubled == {f"claude-{name}" for name in names}


@pytest.mark.parametrize(
    "name", ["claude-sonnet-2-9", "claude-ode-6", "claude-opus", "auto", "", "sample_spec"]
)
def test_an_unknown_model_is_unpriced(name):
    assert CATALOGUE.get(name) is None


@pytest.mark.parametrize(
    ("name", "priced_as"),
    [
        ("claude-sonnet-5-9", "claude-sonnet-5-6"),
        ("claude-opus-6", "claude-opus-5-6"),
        ("claude-haiku-5-10-preview", "claude-haiku-5-5"),
        ("claude-fable-6-20270301", "claude-fable-5-2"),
        ("claude-opus-5-20270301", "claude-opus-5"),
    ],
)
def test_a_new_claude_is_priced_as_its_familys_latest_and_has_no_rank(name, priced_as):
    model, like = CATALOGUE.get(name), CATALOGUE.get(priced_as)
    assert (model.id, model.priced_as, model.rank) == (name, priced_as, None)
    assert (model.prices, model.long_context) == (like.prices, like.long_context)


def test_other_models_are_priced_from_litellm_and_have_no_rank():
    CATALOGUE.warm()
    model = CATALOGUE.get("claude-sonnet-4-5")
    assert model.rank is None and model.id not in CATALOGUE.ids
    assert per_million(model) == (3, 15, 0.3, 3.75, 6)
    gemini = CATALOGUE.get("gemini/gemini-2.5-pro")
    assert gemini.prices_at(200_001).output > gemini.prices_at(200_000).output


@pytest.mark.parametrize("name", ["claude-haiku-5-5", "claude-opus-5-5", "claude-fable-5-1"])
@pytest.mark.parametrize("prompt_tokens", [0, 150_000])
def test_the_catalogue_agrees_with_litellm(name, prompt_tokens):
    theirs = msgspec.structs.astuple(litellm_prices.find(name).prices_at(prompt_tokens))
    assert per_million(CATALOGUE.get(name), prompt_tokens) == tuple(p * 1e6 for p in theirs)


THINKING_READERS = [
    ("haiku-5-5", "haiku-5-5 sonnet-5-5 sonnet-5-6 opus-5-5 opus-5-6 fable-5-2"),
    ("sonnet-5-5", "sonnet-5-5 sonnet-5-6 opus-5-5 opus-5-6 fable-5-2"),
    ("sonnet-5-6", "sonnet-5-6 opus-5-6"),
    ("opus-5", "opus-5 opus-5-5 opus-5-6 sonnet-5-6 fable-5 fable-5-1 fable-5-2"),
    ("opus-5-5", "opus-5-5 opus-5-6 sonnet-5-6 fable-5-1 fable-5-2"),
    ("opus-5-6", "opus-5-6"),
    ("mythos-5-1", "fable-5-1 fable-5-2"),
    ("mythos-5-2", "fable-5-2 opus-5-6"),
]


@pytest.mark.parametrize(("producer", "readers"), THINKING_READERS)
async def test_the_simulator_bills_old_thinking_on_those_readers_only(producer, readers):
    api, question = Api(), user(text(30))
    api.sim.script(Reply("Done.", thinking_tokens=3000))
    answer = assistant(*(await api.ask(question, model=f"claude-{producer}"))["content"])
    for name in ("haiku-5-5", "sonnet-5-6", "opus-5-5", "opus-5-6", "fable-5-1", "fable-5-2"):
        billed = sum(await api.split(question, answer, question, model=f"claude-{name}"))
        assert (billed > 3000) == (name in readers.split()), name


@pytest.mark.parametrize(("producer", "readers"), THINKING_READERS)
def test_who_reads_whose_thinking(producer, readers):
    found = {
        name.removeprefix("claude-")
        for name in CATALOGUE.ids
        if "mythos" not in name and CATALOGUE.get(name).reads_thinking_of(f"claude-{producer}")
    }
    assert found == set(readers.split())


@pytest.mark.parametrize("producer", ["haiku-4-5-20251001", "sonnet-5", "opus-4-8", "sonnet-4-6"])
def test_older_thinking_is_read_by_every_model(producer):
    assert not CATALOGUE.get(f"claude-{producer}").checks_thinking_prefix
    assert all(CATALOGUE.get(n).reads_thinking_of(f"claude-{producer}") for n in CATALOGUE.ids)


def test_an_override_changes_one_model_and_its_write_prices_follow(load):
    catalogue = load("models: {claude-opus-5-5: {prices: {input: 2}}}").catalogue
    assert per_million(catalogue.get("claude-opus-5-5")) == (2, 20, 0.2, 2.5, 4)
    assert catalogue.get("claude-opus-5-6") == CATALOGUE.get("claude-opus-5-6")
    assert load_rules("balanced").catalogue.get("claude-opus-5-5").prices.input == 4e-6


def test_a_dated_id_and_its_alias_share_an_override(load):
    catalogue = load("models: {claude-haiku-4-5-20251001: {window: 5}}").catalogue
    assert catalogue.get("claude-haiku-4-5").window == 5
    assert catalogue.get("claude-haiku-4-5-20251001").window == 5


def test_a_new_model_can_be_a_tier(load):
    text = """
        tiers: {haiku: next-haiku}
        models:
          next-haiku: {like: claude-haiku-5-5, long_context: null, prices: {cache_write_1h: 7}}
          local: {prices: {input: 0, output: 0, cache_read: 0}}
    """
    catalogue = load(text).catalogue
    model = catalogue.get("next-haiku")
    assert (model.id, model.rank, model.thinks_by_default) == ("next-haiku", 0, True)
    assert per_million(model, 500_000) == (0.1, 0.5, 0.01, 0.125, 7)
    assert model.reads_thinking_of("next-haiku")
    assert catalogue.get("local").rank is None
