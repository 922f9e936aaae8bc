"""Masking in a curated source: exempt values, shared contact details, private ids, and what the job reports."""

import json

import pytest

import pipelines
from pipelines import table_pairs
from pipelines.mining.masking import contacts, generated_ids
from pipelines.mining.settings import MiningSettings
from pipelines.mining.stats import MiningStats
from pipelines.runtime import shuffle
from pipelines.sources.base import Conversation, Turn
from schemas.formats import pair
from tests.pipelines.mining_helpers import pair_conversations, run_mining
from tests.pipelines.sources.tables.samples import encode_json_lines, mine_tables

PHONE = "020 7946 0958"


def make_chat(conversation_id, *texts, author=None, **fields):
    """Alternates between the user, who is `author`, and the assistant."""
    turns = [
        Turn(str(n), str(n - 1), text, role="assistant")
        if n % 2
        else Turn(str(n), str(n - 1) if n else None, text, author, role="user", prompt_only="user_turn")
        for n, text in enumerate(texts)
    ]
    return Conversation(conversation_id, turns, **fields)


def make_tickets(count, response=f"Try {PHONE}.", **fields):
    return [make_chat(f"ticket-{n}", "Help?", response, **fields) for n in range(count)]


def pair_chats(conversations, curated=True, **settings):
    hash_sets = contacts.find_shared_contacts(contacts.find_mentions(conversations))
    id_replacements = generated_ids.build_id_replacements(generated_ids.find_invertible_ids(conversations), b"")
    survey = contacts.ContactSurvey(*hash_sets, id_replacements=id_replacements)
    stats = MiningStats()
    batches = pair_conversations(conversations, "test", MiningSettings("any", **settings), stats, curated, survey)
    return [row for _, batch in batches for row in batch.to_pylist()], stats


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Write to Help@mill.example, or no-reply [at] mill [dot] org.", None),
        ("Open http://192.168.1.1, 172.20.0.14 or fe80::1c2d.", None),
        ("Use 8.8.8.8, 1.1.1.1 or 2606:4700:4700::1111.", None),
        ("Install 31.20.100.7 first. You need 31.20.100.9 or later.", None),
        ("The ratio u/velocity is in /u/apps.", None),
        ("Ask ann@mill.example, help@gmail.com or helpful@mill.example.", "Ask <email>, <email> or <email>."),
        ("We blocked 203.0.113.7, then an install from 81.2.69.142.", "We blocked <ip>, then an install from <ip>."),
        ("Ask u/ann_lee in r/bikes.", "Ask <user> in r/bikes."),
        (f"Mail help@mill.example or call {PHONE}.", "Mail help@mill.example or call <phone>."),
        ("Use ftp://ann:hunter22@192.168.1.1 or 81.2.69.142", "Use ftp://<secret>@192.168.1.1 or <ip>"),
    ],
)
def test_only_personal_values_are_masked(text, expected):
    ((row,), _) = pair_chats([make_chat("c", "Help?", text)])
    assert row["response"] == (expected or text)


def test_scraped_source_has_no_exemptions_and_keeps_its_ids():
    ((row,), stats) = pair_chats([make_chat("2025550143", "Hi u/ann", "help@mill.example, 192.168.1.1")], curated=False)
    assert (row["conversation_id"], row["response"]) == ("2025550143", "<email>, <ip>")
    assert (stats.masked, stats.masked_responses) == ({"user": 1, "email": 1, "ip": 1}, [])


@pytest.mark.parametrize("curated", [True, False])
def test_listed_values_are_kept_in_any_spelling(curated):
    text = f"Call {PHONE}, Ann@mill.example or bob@mill.example. The password is bikes2024!"
    keep_values = frozenset({"+44 (0)20-7946-0958", "ann@mill.example", "bikes2024"})
    ((row,), stats) = pair_chats([make_chat("c", "Help?", text)], curated, keep_values=keep_values)
    assert (row["response"], stats.masked) == (text.replace("bob@mill.example", "<email>"), {"email": 1})


@pytest.mark.parametrize(
    "conversations",
    [
        make_tickets(3),
        make_tickets(3, f"To change your phone number, call {PHONE}."),
        [*make_tickets(2), make_chat("c", "Help?", "Dial +44 20 7946 0958.", f"So {PHONE}?", "Yes.")],
        [*make_tickets(3), make_chat("c", f"I called {PHONE} twice.", "Sorry.")],
        [*make_tickets(10), make_chat("c", f"{PHONE} is busy.", "Sorry.")],
    ],
)
def test_contact_given_to_several_users_is_kept(conversations):
    assert not pair_chats(conversations)[1].masked


@pytest.mark.parametrize(
    "conversations",
    [
        make_tickets(2),
        make_tickets(5, author="ann"),
        make_tickets(5, user_id="ann"),
        make_tickets(5, system=f"Customer phone: {PHONE}"),
        make_tickets(5, f"We will call you back on {PHONE}."),
        make_tickets(5, f"The number on your account is {PHONE}."),
        make_tickets(5, f"I have sent a code to {PHONE}."),
        [make_chat("c", *["Help?", f"Try {PHONE}."] * 5)],
        [make_chat(str(n), f"I called {PHONE}", f"Noted: {PHONE}.") for n in range(5)],
        [*make_tickets(9), make_chat("c", "+44 20 7946 0958", "Thanks.")],
        [*make_tickets(20), make_chat("c", f"My new number is {PHONE}", "Thanks.")],
        [*make_tickets(5), make_chat("whatsapp:+442079460958", "Help?", f"Try {PHONE}.")],
    ],
)
def test_customer_contact_that_an_agent_repeats_is_masked(conversations):
    assert "7946 0958" not in json.dumps(pair_chats(conversations)[0])


@pytest.mark.parametrize(("customer_ids", "expected"), [("aaa", {"email": 3}), ("abc", {})])
def test_turn_rows_identify_users_by_customer_id(customer_ids, expected):
    rows = [
        f"{index},bot,Hello.,\n{index},user,Help?,{customer_id}\n{index},bot,Try ann@mill.example.,\n"
        for index, customer_id in enumerate(customer_ids)
    ]
    result = mine_tables({"a.csv": "".join(["ticket_id,role,text,customer_id\n", *rows])})
    assert pair_chats(result.conversations)[1].masked == expected


@pytest.mark.parametrize("address", ["jane.doe@gmail.com", "Jane [at] Yahoo [dot] co [dot] uk", "help@live.com"])
def test_address_at_mail_provider_is_masked_unless_listed(address):
    tickets = make_tickets(5, f"Try {address}.")
    assert pair_chats(tickets)[1].masked == {"email": 5}
    assert not pair_chats(tickets, keep_values=frozenset({address}))[1].masked


@pytest.mark.parametrize(
    "make_row",
    [
        lambda text: {"q": text, "a": "Noted."},
        lambda text: {"dialog": [text, "Noted."]},
        lambda text: {"text": text, "replies": [{"text": "Noted."}]},
    ],
)
def test_generated_ids_are_distinct_and_independent_of_masked_values(make_row):
    def mine_ids(*phones):
        table = encode_json_lines(*(make_row(f"Call {phone}") for phone in phones))
        rows, stats = pair_chats(mine_tables({"a.jsonl": table}).conversations)
        assert stats.masked == {"phone": len(phones)}
        return {row[column] for row in rows for column in ("conversation_id", "response_id")}

    assert mine_ids(PHONE) == mine_ids("020 7946 0123")
    assert len(mine_ids(PHONE, "020 7946 0123")) == 4


def test_role_address_that_a_user_owns_is_masked():
    rows, _ = pair_chats([make_chat("c", "My email is info@ann.example", "Noted: info@ann.example")])
    assert [(row["prompt"], row["response"]) for row in rows] == [("My email is <email>", "Noted: <email>")]


def test_private_ids_are_opaque_distinct_and_keep_their_split():
    private_ids = ["ann@example.org", "help@mill", "+44 20 7946 0958", "sms_202-555-0143", "15551234567", "81.2.69.142"]
    other_ids = ["ticket-1042", "2024-01-31", "1234567890123456789", "01234567-8901-4234-a678-901234567890"]
    conversations = [make_chat(id_, "Help?", id_.encode().hex(), "And?", "No.") for id_ in private_ids + other_ids]
    conversations[0].turns[3].id = "ann@example.org/3"
    (rows, stats), (unmasked_rows, _) = (
        pair_chats(conversations, test_share=0.5, no_masking=no_masking) for no_masking in (False, True)
    )
    id_pairs = {(old["conversation_id"], new["conversation_id"]) for old, new in zip(unmasked_rows, rows, strict=True)}
    assert sorted(old for old, new in id_pairs if old != new) == sorted(private_ids)
    assert len({new for _, new in id_pairs}) == len(conversations)
    assert [row["split"] for row in rows] == [row["split"] for row in unmasked_rows]
    assert "@" not in json.dumps(rows)
    assert stats.masked == {"id": 2 * len(private_ids) + 1}


def test_job_surveys_all_buckets_and_reports_masks_without_their_values(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(shuffle, "_INPUT_BYTES_PER_BUCKET", (32, 1 << 20))
    rows = [f"c{n},user,Question {n}?\nc{n},assistant,Call {PHONE}.\n" for n in range(3)]
    rows.append("ann@example.org,user,Who is it?\nann@example.org,assistant,It is ann@example.org.\n")
    (tmp_path / "chat.csv").write_text("".join(["chat_id,role,text\n", *rows]))
    result = run_mining(table_pairs.main, tmp_path, tmp_path / "chat.csv")

    assert [response for _, response in result.pairs] == [f"Call {PHONE}."] * 3 + ["It is <email>."]
    assert (result.report.masked, result.report.masked_response_count) == ({"email": 1, "id": 1}, 1)
    assert result.report.masked_responses[0].conversation_id == result.get_row("It is <email>.")["conversation_id"]
    stdout, description = capsys.readouterr().out, pipelines.describe(result.output_directory)
    card, report = ((result.output_directory / name).read_text() for name in (pair.CARD_FILE, pair.REPORT_FILE))
    assert "Masked 2 value(s) (1 email, 1 id)" in stdout
    assert "Who is it? -> It is <email>." in stdout
    assert "| email | 1 |" in card
    assert ["email", "1"] in map(str.split, description.splitlines())
    assert "example.org" not in "".join([stdout, description, card, report, json.dumps(result.rows)])


def test_job_writes_no_id_that_was_hashed_from_masked_text(tmp_path):
    table = f"q,a\nCall {PHONE},Noted.\nHi,Hello.\n"
    (tmp_path / "faq.csv").write_text(table)
    result, source_rows = (
        run_mining(table_pairs.main, tmp_path, tmp_path / "faq.csv"),
        mine_tables({"a.csv": table}).rows,
    )
    for column in ("conversation_id", "response_id"):
        assert result.get_row("Noted.")[column] != source_rows["Noted."][column]
        assert result.get_row("Hello.")[column] == source_rows["Hello."][column]
    assert result.report.masked == {"phone": 1}
