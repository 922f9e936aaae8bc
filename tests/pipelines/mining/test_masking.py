"""All keys, numbers and addresses are fictional. In each sample, «» marks what must be masked."""

import re

import phonenumbers
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipelines.mining.masking import MASKING_PREFILTER, mask_pii

RANDOM_TOKEN = "q7Zk2LmX9vB4nT6yR1cW8dH3jF5sG0aP4uE7"  # Prefixed at run time, to avoid secret scanner alerts.
HEX = "9f2c4e81b7a05d36" * 4
BEGIN, END = (f"-----{edge} RSA PRIVATE KEY-----" for edge in ("BEGIN", "END"))

SAMPLES_BY_PLACEHOLDER = {
    "<secret>": [
        *(
            f"Mine is «{prefix}{RANDOM_TOKEN}»."
            for prefix in ("sk-", "sk-ant-api03-", "ghp_", "hf_", "xoxb-12-", "AIza")
        ),
        *(f"用«{prefix}{RANDOM_TOKEN}»试试" for prefix in ("sk_live_", "glpat-", "123456789:AA", "xprv", "addr_xsk1")),
        "It shows «AKIA" + "Q7ZK2LMX9VB4NT6Y» there",
        f"Cookie: jwt=«eyJ{RANDOM_TOKEN}.eyJ{RANDOM_TOKEN}.{RANDOM_TOKEN}»; path=/",
        f"curl -H 'Authorization: Bearer «{HEX}»' https://x.test",
        "Authorization: Basic «YW5uOmh1bnRlcjIyMg==»",
        f"https://hooks.slack.com/services/«T01/B02/{RANDOM_TOKEN}»",
        f"Here:\n```\n«{BEGIN}\nProc-Type: 4,ENCRYPTED\n\n{RANDOM_TOKEN}\n{RANDOM_TOKEN}\nab==\n{END}»\n```\nWhy?",
        f'{{"private_key": "«{BEGIN}\\n{RANDOM_TOKEN}\\n{END}»\\n"}}',
        f"«{BEGIN} {RANDOM_TOKEN} {RANDOM_TOKEN}» and so on",
        f"Private-Lines: 2\n«{RANDOM_TOKEN}\n{RANDOM_TOKEN}»\nThe end",
        f'{{"type": "PaymentSigningKeyShelley_ed25519",\n "cborHex": "«5820{HEX}»"}}',
        "My seed phrase is «apple river stone cloud tiger lamp ocean paper seven wheel north glass». Help!",
        "client_secret: «plumbersecret123»",
        f"api_key = '«{HEX[:32]}»'",
        f"export AWS_SECRET_ACCESS_KEY=«{RANDOM_TOKEN}/+aB»",
        f'{{"clientSecret": "«{RANDOM_TOKEN}»", "page": 2}}',
        f"My API key is «{RANDOM_TOKEN}», is that bad?",
        f"Use the token «{RANDOM_TOKEN}» for now",
        f"private key: «0x{HEX}»",
        f"https://x.test/a?access_token=«{RANDOM_TOKEN}»&page=2",
        f"https://x.test/a?key=«{RANDOM_TOKEN}»&page=2",
        f"https://«{RANDOM_TOKEN}»@git.test/a.git",
        "postgres://«ann:n0t@real»@db.example.org:5432/shop",
        "redis://«:swordfish»@localhost",
        "curl -u «ann:swordfish» https://x.test",
        "password: «x»",
        "password: «swordfish»",
        "Password: «Tr0ub4dor&3» works for me",
        "The wifi password: «sunshine» if you need it.",
        "user: ann pass: «swordfish» to get in",
        "My password is «hunter2», and my old password is «swordfish».",
        "Password:\n«S3cret!x»",
        "mysql -u root -p«S3cr3t99» shop; sshpass -p «hunter2» ssh a",
        "«ghp_" + "abcdefghijklmnopqrstuvwxyz0123456789»",
        "The password for the router is «Summer2024!»",
        'the password was "«open sesame»"',
        "DB_PASSWORD=«s3cret»\nDB_PORT=5432",
        "PGPASSWORD=«s3cret» psql",
        "Server=db;Uid=sa;Pwd=«P@ssw0rd»;Timeout=3",
        "connect(user='ann', password='«correct horse»')",
        '{"dbPassword":"«1234»"}',
        "login --password «hunter2» --verbose",
        "CREATE USER ann IDENTIFIED BY '«swordfish»';",
        "<password>«swordfish»</password>",
        "我的密码是«abc12345»，别告诉别人",
        "パスワード：«ｈｕｎｔｅｒ２»です",
        "Expiry 04/29, CVV «123», and my PIN is «4821»",
    ],
    "<card>": [
        "It is «4111 1111 1111 1111» 04/29",
        "«4111 1111 1111 1111» 123",
        "Try «5555-5555-5555-4444», «378282246310005» or «3782 822463 10005».",
        "My card number is «1234 5678 9012 3456»",
        "请用«４１１１１１１１１１１１１１１１»付款",
    ],
    "<iban>": [
        "Pay «DE89 3704 0044 0532 0130 00» by May",
        "«GB82WEST12345698765432» or «gb82 west 1234 5698 7654 32».",
        "IBAN:«BE68 5390 0754 7034» BIC GKCCBEBB",
        "«FR14 2004 1010 0505 0001 3M02 606»",
        "汇到«NL91ABNA0417164300»吧",
    ],
    "<email>": [
        "Write to «ann.lee+x@mail.example.org».",
        "'«ann.o'neil@example.org»' or <«JOSÉ@EXAMPLE.ES»>",
        "Well...«ann@example.photography», «иван@пример.рф»",
        "mailto:«ann@example.org»?subject=Hi",
        "«ann@example.org»:hunter2",
        "«ann [at] example [dot] org», «ann(at)example.org», «ann_at_example_dot_org», «ann {AT} example {DOT} org»",
        "Try «ann.lee @ example.org» or «ann dot lee at example dot org»",
        "email me: «ann at example.org» or «Ann@Example.Info»",
        "Thanks! («ann at example dot org»)",
        "Email «ann at example dot co dot uk» today",
        "I am «annlee at gmail.com», or «annlee@hotmail», or «ann@example dot org»",
        "https://x.test/form?e=«ann.lee%40example.org»&a=1",
        "请发到«ann@example.org»我会回复",
        "メールは«ａｎｎ＠ｅｘａｍｐｌｅ．ｊｐ»まで",
        "«ann@example.org»로 보내세요",
    ],
    "<phone>": [
        "«(202) 555-0143», «202.555.0144», «1-800-555-0145», «(202)5550146», «202-5550147» or «202 555 0148»",
        "«202 - 555 - 0143» or «202‑555‑0144» or «555-123-4567»",
        "Use «202-555-0143»,«202-555-0144» or «202-555-0145» «202-555-0146»",
        "Tel#«202-555-0143x12»/«202-555-0144»",
        "Room 12 «202-555-0143» 24 hours a day",
        "It's «+44 (0)20 7946 0958», «020 7946 0958», «07911123456» or «(02) 9876 5432»",
        "«+12025550143» or «(+34) 612 345 678» or «+1 555 123 4567» or «0033 6 39 98 12 34»",
        "«+44 20 7946 0958» 24 hours a day",
        "«06 39 98 12 34», «06.39.98.12.34» or «030/12345678»",
        "«(11) 91234-5678», «8 (912) 345-67-89» or «138 0013 8000»",
        "Call me at «555-2345». Here's the number, «256-4367», or «(+32) (0)70-21-00-46»",
        "Call «555-0143» or text «2025550143»",
        "Hit me up at «2025550143» or wa.me/«12025550143»",
        "Reach me at «2025550143» at night",
        "My number is «98765 43210».",
        "WhatsApp me on «612 345 678» or «612 345 679»",
        "Ring the front desk on «6123 4567»",
        "Phone:\n«2025550143»",
        '{"phone_number": "«2025550143»"}',
        "«2025550143» is my cell",
        "https://x.test/send?phone=«12025550143»",
        "找王师傅«13800138000»就行",
        "電話は«０３ー１２３４ー５６７８»です",
        "هاتف «٠٥٠١٢٣٤٥٦٧»",
    ],
    "<ip>": [
        "Use «203.0.113.7»:8080 or «8.8.8.8», my IP is «1.2.3.4».",
        "Try «2001:db8::8a2e:370:7334» then",
        "ssh root@«3.120.45.201»",
        "地址是«203.0.113.7»吗",
    ],
    "<user>": [
        "Thanks «u/ann_lee» and «/u/Bob-2»!",
        "See «https://old.reddit.com/user/ann_lee/» now",
        "可以问«u/ann_lee»他很懂",
    ],
}

NON_PII_TEXTS = [
    "def login(password: str, token: Optional[str] = None):",
    "password = input('Password: ')\nif password == stored: pass",
    "connect(password=password, pwd=self.pwd, passwd=db_pass, api_key=os.environ['KEY2'])",
    "password: ${DB_PASSWORD}\npassword=$PASS\npassword: <your password>\npassword: ********\npassword: ''",
    "api_key = 'YOUR_API_KEY'; password = 'your-password-here'; sk-xxxxxxxxxxxxxxxxxxxxxxxx",
    "Authorization: Bearer YOUR_ACCESS_TOKEN_HERE",
    "postgres://user:${PASSWORD}@db.example.org/shop and http://localhost:8080 and docker run -u 1000:1000 x",
    "Forgot your password: click the link. My password is wrong. The password is base64-encoded.",
    "The password is 12 characters long. First pass: rough. The pass is 2500m high. PWD=/home/ann",
    "The secret is patience. Token: ERC20. The secret: 100% butter. token = parseUtf8Token",
    f"It starts with {BEGIN} and ends with {END}.",
    f"commit {HEX[:40]}, sha256:{HEX}, token: 0x{HEX[:40]}, token {HEX[:56]}, key hash {HEX[:56]}",
    "addr1qx2fxv2umyhttkxyxp8x0dlpdt3k6cwng5pxj3jhsydzer3n0d3vllmyqwsx5wktcd8cc3sq835lu7drv2xwl2wywfgse35a3x",
    "sk-learn-compatible-estimators, hf_hub_download_with_retries, task-q7Zk2LmX9vB4nT6yR1cW",
    "550e8400-e29b-41d4-a716-446655440000 and 4111 1111 1111 1112 and DE89 3704 0044 0532 0130 01",
    "2001 2002 2003 2004, 0.4111111111111111, order 4111111111111111",
    "git clone git@example.org:ann/tap.git; ssh -p 22 ann@host.example.org; scp a ann@example.org:/tmp",
    "icon@2x.png, getty@tty1.service, react@18.2.0-rc.one, y = x @ self.weight + a@b.transpose()",
    "Find it at example dot com, cheaper at example.com, or see us @ example.org. I work at yahoo.com",
    "menu/items, std::vector, @home, 5@3.50, https://x.test/@ann.lee",
    "version 1.2.3.4, base >=4.14.1.0 && <4.15.0.0, text-1.2.4.1, Chrome/120.0.0.0, upgrade to 10.2.14.3",
    "Firefox 1.5.0.1 on 127.0.0.1 or 999.1.1.1, mask 255.255.255.0 for 203.0.113.0/24, language-server-1.1.0.0",
    "Come at 10:42. We open 0900-1700, call 0800-1200 or 09.00 - 17.30",
    "From 1939-1945, on 2024-01-15 or 01.02.2024 at 12:30:45. Call me on 2024-01-15.",
    "It costs $1,234,567.89, or 1 000 000 000, or 500-1000, or +1 000 000 000",
    "There are 8000000000 people and pi is 3.14159265358",
    "18 446 744 073 709 551 615 and 9 223 372 036 854 775 807",
    "The text file is 2147483647 bytes. The call returns 1234567890. Call it 1000000 times.",
    "ISBN 978-0-306-40615-7, ISBN 0306406152, 0306406152, 0-306-40615-2",
    "I drew 04 11 23 35 42, then 01 02 03 04 05 06. Try 100 200 1000 or 256 512 1024 2048.",
    "At +37.7749295, -122.4194155 on 2024-01-15T10:42:00+0100, zip 02134-1234, bits 0101 1010 0110",
    "Order 112-1234567-1234567, part no. 202-555-0143, timestamp 1700000000",
    "https://x.test/u/page/2025550143?id=0207946095",
    "https://x.test/archive/2006/03/24/560147.aspx and --tx-out $(cat a)+9832035 or b+989643522 + 50000000",
    'input("Password: ").strip("x"); max_token=1024000000\npassword:\n  file: a.txt\nDB_PASSWORD=\nPORT=5432',
    "A good password: long, random and unique. My password is expired. Boarding pass: AB1234",
    "check ctx@Ledger.Context = True",
    "人口是1400000000人，ＡＢＣ１２３",
]

SAMPLES = [(sample, placeholder) for placeholder, samples in SAMPLES_BY_PLACEHOLDER.items() for sample in samples]


def strip_markers(sample):
    return re.sub("[«»]", "", sample)


def matches_prefilter(text):
    return pc.match_substring_regex(pa.array([text]), MASKING_PREFILTER)[0].as_py()


@pytest.mark.parametrize(("sample", "placeholder"), SAMPLES)
def test_only_the_marked_pii_is_masked(sample, placeholder):
    expected = re.sub("«[^»]*»", placeholder, sample)
    assert mask_pii(strip_markers(sample)) == expected
    assert matches_prefilter(strip_markers(sample))
    assert mask_pii(expected) == expected


@pytest.mark.parametrize("text", NON_PII_TEXTS)
def test_non_pii_is_unchanged(text):
    assert mask_pii(text) == text


@pytest.mark.parametrize("number_format", ["E164", "INTERNATIONAL", "NATIONAL"])
def test_mobile_numbers_of_all_regions_are_masked(number_format):
    examples = (
        phonenumbers.example_number_for_type(region, phonenumbers.PhoneNumberType.MOBILE)
        for region in sorted(phonenumbers.SUPPORTED_REGIONS)
    )
    numbers = [
        phonenumbers.format_number(number, getattr(phonenumbers.PhoneNumberFormat, number_format))
        for number in examples
        if number and len(str(number.national_number)) >= 7
    ]
    prefix = "Call" if number_format == "NATIONAL" else "Try"
    assert [number for number in numbers if mask_pii(f"{prefix} {number} today") != f"{prefix} <phone> today"] == []


FRAGMENTS = sorted({fragment for sample, _ in SAMPLES for fragment in re.split(r"([«» :=@.-])", sample)} - {"«", "»"})
PII_VALUES = [value for sample, _ in SAMPLES for value in re.findall("«([^»]*)»", sample)]


@given(
    st.lists(st.sampled_from(FRAGMENTS) | st.sampled_from(PII_VALUES) | st.text(max_size=2), max_size=8).map("".join)
)
def test_prefilter_has_no_false_negatives(text):
    assert matches_prefilter(text) or mask_pii(text) == text


def test_prefilter_rejects_ordinary_text():
    assert not matches_prefilter("In 2019 I paid $1,200,000 at auction — the secret to it? 你好，世界：再见")
