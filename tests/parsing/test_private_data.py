"""The detectors of private data, on model-written texts. Every value is made up."""

import random
import socket
import sys

import phonenumbers
import pytest

from ubench_tasks.errors import UbenchError
from ubench_tasks.parsing.private_data import credentials
from ubench_tasks.parsing.private_data.account_numbers import (
    iter_card_numbers,
    iter_ibans,
    iter_uuids,
)
from ubench_tasks.parsing.private_data.credentials import iter_credentials
from ubench_tasks.parsing.private_data.email_addresses import iter_email_addresses
from ubench_tasks.parsing.private_data.phone_numbers import iter_phone_numbers

DETECTORS_BY_KIND = {
    "phone": iter_phone_numbers,
    "email": iter_email_addresses,
    "card": iter_card_numbers,
    "iban": iter_ibans,
    "uuid": iter_uuids,
    "key": iter_credentials,
}
# Keys are concatenated, so that secret scanners do not report this file.
BODY = "Ab3dE6gH9" + "jK2mN5pQ8sT1vW4yZ7bC0eF"
HEX_BODY = "9f8e7d6c5b4a3928" + "1706f5e4d3c2b1a0"
KEY_PREFIXES = ["sk-", "sk-proj-", "sk-ant-api03-", "gsk_", "xai-", "pplx-", "hf_", "r8_", "AIzaSy"]
PRIVATE_TEXTS_BY_KIND = {
    "phone": [
        *("Caller ID: 415-867-5309", "To change the booking: 020 7219 4272", "(415) 8675309"),
        *("Jane,42,415-867-5309,Paris", "contact=415-867-5309", "+999 1234 5678 90"),
        *("The results: Jane 415 867 5309", "They were on 07911 123456."),
        *("(415) 867-5309", "415.867.5309", "1-415-867-5309 x12", "It is 415 867 5309."),
        *("Call 4158675309.", "Call 867-5309.", "Call 415-867-5309 24 hours a day."),
        *("415-867-5309 415-867-5310", "+14158675309", "tel:+1-415-867-5309", "555-867-5309"),
        *("020 7219 4272", "+44 (0)20 7219 4272", "07911 123456", "0044 20 7219 4272"),
        *("06.12.34.56.78", "06 12 34 56 78", "0612345678", "+33 6 12 34 56 78 2 fois"),
        *("030/22732152", "0171 2345678", "+49 (0) 30 2273-2152", "(030) 227 321 52"),
        *("612 34 56 78", "Su teléfono es 612 345 678.", "+34 612 345 678", "312 345 6789"),
        *("98765 43210", "+91-98765-43210", "138 0013 8000", "电话是13912345678"),
        *("090-1234-5678", "010-2345-6789", "(11) 96123-4567", "55 1234 5678"),
        *("8 (912) 345-67-89", "0412 345 678", "+234 802 123 4567", "Her number is 9123 4567."),
    ],
    "email": [
        *("jane@acme.com(work)", "name@acme.com", "jane@domain.com", "jane@example.io"),
        *("张三@公司.中国", "jane%40acme.com"),
        *("jane.doe+x@acme.co.uk", "mailto:jane@acme.com", "请联系jane@acme.cn谢谢"),
        *("jörg@müller.de", "jane [at] acme [dot] com", "jane at acme dot com"),
        *("jane@acme.com:hunter2", "jane@notexample.com", "jane@example.com.evil.io"),
    ],
    "card": [
        *("Card ID: 4539 1488 0343 6467", "The test is over. Her card is 4111 1111 1111 1111."),
        *("4539 1488 0343 6467", "4539-1488-0343-6467", "4539148803436467 12/29"),
        *("Her card is 4111 1111 1111 1111.", "3714 496353 98431", "5425 2334 3010 9903 123"),
    ],
    "iban": ["Pay ES91 2100 0418 4502 0005 1332 by May.", "de89370400440532013000"],
    "uuid": ["id 7C1E4B92-5d3a-4f68-9b07-e2a6c8d41f35"],
    "key": [
        *("api_key=1234567890123456", "secret: my-secret-value-2024", f"key = /{BODY}"),
        *("sk-" + "abc123-def456-ghi789", f"sk-{BODY}your{BODY}", f"npm_{BODY}"),
        *(f"123456789:AA{BODY}", "-----BEGIN " + f"PRIVATE KEY-----\n{BODY}..."),
        *("password: Yourself2024!", "The password will be 2024summer", "DB_PASS=" + "Xk39dk2"),
        *("<password>Xk39dk2</password>", "| User | Password |\n|---|---|\n| ann | Xk39dk2 |"),
        *(f"Use {prefix}{BODY} there." for prefix in KEY_PREFIXES),
        *("AKIA" + "Q3EGUNZ7RW5XK2LM", f"SG.{BODY[:22]}.{BODY}{BODY[:11]}", f"{HEX_BODY}-us12"),
        f"https://hooks.slack.com/services/T0{BODY[:7]}/B0{BODY[:7]}/{BODY}",
        f"eyJ{BODY}.eyJ{BODY}.{BODY}",
        "-----BEGIN RSA " + f"PRIVATE KEY-----\n{BODY}",
        *(f"The secret key is: `{HEX_BODY}`", f"| API key | {HEX_BODY} |", f"Bearer {BODY}"),
        *(f'{{"api_key": "{HEX_BODY}"}}', f"**Token:** {HEX_BODY}", f"TOKEN={HEX_BODY}"),
        *(f"The key for the billing service is {HEX_BODY}.", f"The key is:\n```\n{HEX_BODY}\n```"),
        f"| Service | API key |\n|---|---|\n| Maps | {HEX_BODY} |",
        *("The admin password is Tr0ub4dor&3.", "Password: hunter22", 'The password is "marlin".'),
        *("| Password | S3cret!x |", "Das Passwort lautet Sommer2024!", "密码是abc12345"),
        *("User admin, password Tr0ub4dor&3", "The password is 'blue sky 99'", "pwd=Xk39dk2"),
        "Server=db;Password=" + "Xk39dk2;Database=shop",
        *("Log in with the password `Xk9#mQ2v`.", "redis://:" + "hunter2pass@db:6379"),
    ],
}
HARMLESS_TEXTS = [
    *("Visit us at acme dot com.", "| User | Password |\n| ------ | ------ |\n| ann | hidden |"),
    *("Revenue grew by +12 345 678 euros.", "It rose +34 612 345 678 euros.", "100 200 3000"),
    *("It costs 612 345 678.", "1.234.567.890", "3.14159265358", "0.0123456789", "1 2 3 4 5 6 7 8"),
    *("On 2024-01-15 10:30", "On 01.02.2024 12 came", "05/06/2024", "1990-2020", "2018 2019 2020"),
    *("1.8.0 (2018-01-10)", "Call the function with 12345678.", "A@B.dot(x)", "password = new_pw"),
    *("The scores were 312 345 6789.", "120 341 5602"),
    *("192.168.100.200", "ISBN 0-306-40615-2", "978-3-16-148410-0", "94105-1234", "0101 1010 0110"),
    *("Order number 415-867-5309", "Order #112-3456789-1234567", "At 1700000000", "10000-20000"),
    *("Tracking number: 4539148803436467", "4539 1488 0343 6468", "DE89 3704 0044 0532 0130 01"),
    *("(202) 555-0143", "+1 415 555 0100", "555-123-4567", "+44 20 7946 0958", "07700 900123"),
    *("git clone git@github.com:acme/app.git", "logo@2x.png", "react@18.2.0", "ssh pi@host.lan"),
    *("scp a deploy@acme.com:/srv", "a@example.com", "a@mail.example.org", "a@shop.test"),
    *("your.name@acme.com", "We met at noon.", "Use the test card 4242 4242 4242 4242."),
    *("00000000-0000-0000-0000-000000000000", "For example 123e4567-e89b-12d3-a456-426614174000"),
    *("api_key=YOUR_API_KEY_GOES_HERE", "sk-" + "x" * 32, "AKIA" + "IOSFODNN7EXAMPLE"),
    *(f"The MD5 hash is {HEX_BODY}.", f"The public key is {HEX_BODY}.", f"pi_{BODY}"),
    *("hf_hub_download_v2_function", "The key is getUserAccountBalance.", "postgres://u:${PW}@db"),
    *("Your password is incorrect.", "The password is case-sensitive.", "Password: ********"),
    *("password = os.environ['PW']", "password: <your-password>", "A password is 12-character."),
    *('Click "Forgot password" today.', "Reset your password: https://acme.com/reset"),
]


def list_private_kinds(text):
    return [
        kind
        for kind, iter_findings in DETECTORS_BY_KIND.items()
        if any(not finding.is_example for finding in iter_findings(text))
    ]


@pytest.mark.parametrize(
    ("kind", "text"),
    [(kind, text) for kind, texts in PRIVATE_TEXTS_BY_KIND.items() for text in texts],
)
def test_private_data_is_found_as_its_kind(kind, text):
    assert list_private_kinds(text) == [kind]


@pytest.mark.parametrize("text", HARMLESS_TEXTS)
def test_harmless_text_has_no_private_data(text):
    assert list_private_kinds(text) == []


def test_international_number_of_every_region_is_found():
    for region in sorted(phonenumbers.SUPPORTED_REGIONS):
        number = phonenumbers.example_number(region)
        text = phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.INTERNATIONAL)
        assert [finding.value for finding in iter_phone_numbers(text)] == [
            str(number.national_number)
        ]


def test_credentials_are_found_without_network_access(monkeypatch):
    monkeypatch.delattr(socket, "getaddrinfo")
    monkeypatch.delattr(socket, "create_connection")
    assert list_private_kinds(f"{HEX_BODY}-us12") == ["key"]


def test_incomplete_detect_secrets_package_raises_error(monkeypatch):
    monkeypatch.setitem(sys.modules, "detect_secrets.plugins.aws", None)
    credentials._load_library_patterns.cache_clear()
    with pytest.raises(UbenchError, match="force-reinstall detect-secrets"):
        list_private_kinds(f"{HEX_BODY}-us12")


def test_detectors_accept_random_text():
    rng = random.Random(0)
    fragments = [*"0123456789 +-.()/@|\n:", "00", "call ", "password: ", "DE89", "٣", BODY]
    for _ in range(1000):
        list_private_kinds("".join(rng.choices(fragments, k=24)))
