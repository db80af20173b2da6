"""record --push, against a stand-in for Pyroscope."""

import base64
import os
import re
import shutil
import signal
import socket
import time
from collections import Counter
from pathlib import Path

import pytest
from harness import SNAG, TIMEOUT, events, functions, run, snag, wait_until
from profile_store import MOST_STACKS, Store, answering, hanging, hanging_up
from puppets import Cgroup, paused

pytestmark = pytest.mark.usefixtures("bpf")

SECRET = "s3cr3t-w0rd"
CONTAINER = "0123456789abcdef" * 4


@pytest.fixture
def store():
    with Store() as made:
        yield made


def environment(**settings):
    return {**os.environ, **{f"SNAG_PUSH_{name.upper()}": str(value) for name, value in settings.items()}}


def captured(*captures):
    samples = events(snag("report", "--format", "json", *captures).stdout, "sample")
    return Counter(tuple(reversed(functions(sample))) for sample in samples)


def told(errors, fate):
    """The profiles and samples that the closing lines give for one fate."""
    match = re.search(rf"profiles {fate}.*: (\d+), with (\d+) samples", errors)
    return (int(match[1]), int(match[2])) if match else (0, 0)


def sample_count(errors):
    return int(re.search(r"(\d+) samples, 0 lost", errors)[1])


def rotated():
    return sorted(Path().glob("run.*.data"))


def test_after_an_outage_each_interval_arrives_once(store, burn, start, attach):
    target = start(burn, "flat", TIMEOUT * 1000)
    recorder = attach("record", "--push", store.url, "--rotate", 0.1, "-o", "run.data", "-p", target.pid)
    recorder.wait_for_error_text("cannot push")
    wait_until(lambda: len(rotated()) > 5, "intervals during the outage")
    store.open()
    errors = recorder.wait_for_error_text("takes profiles again").interrupt().stderr

    assert [profile.stacks for profile in store.profiles] == list(filter(None, map(captured, rotated())))
    assert told(errors, "pushed") == (len(store.profiles), sample_count(errors)) and "dropped" not in errors
    assert len({profile.id for profile in store.profiles}) == len(store.profiles)
    for earlier, later in zip(store.profiles, store.profiles[1:]):
        assert later.time_ns - earlier.time_ns > earlier.duration_ns - 10**7
    for index, profile in enumerate(store.profiles):
        assert profile.types == [("samples", "count"), ("cpu", "nanoseconds")] and not profile.has_sample_labels
        Path(f"{index}.pb.gz").write_bytes(profile.raw)
    read = run("go", "tool", "pprof", "-top", "-sample_index=samples", *Path().glob("*.pb.gz"))
    assert f"of {sample_count(errors)} total" in read.stdout and "spin" in read.stdout


def test_a_store_that_never_answers_costs_no_sample_and_all_drops_are_counted(store, burn, start, attach):
    store.open().setbacks += [hanging]
    target = start(burn, "flat", TIMEOUT * 1000)
    recorder = attach("record", "--push", store.url, "--rotate", 0.05, "--push-queue", "4K", "-p", target.pid)
    errors = recorder.wait_for_error_text("is full").finish(1, signal.SIGTERM).stderr
    overflowed, left = told(errors, "dropped from a full queue"), told(errors, "dropped because the run ended")
    assert overflowed[0] > 0 and 0 < left[0] <= 10 and overflowed[1] + left[1] == sample_count(errors)
    assert errors.endswith(f"cannot push to {store.url}: no answer\n") and os.listdir() == []


def test_the_end_waits_for_a_slow_answer(store, burn):
    def slowly(handler):
        time.sleep(4)  # Longer than snag would go on trying a store that is down.
        handler.answer(200)

    store.open().setbacks += [slowly]
    errors = snag("record", "--push", store.url, "--", burn, "flat", 50).stderr
    assert "dropped" not in errors and len(store.calls) == 1


def test_a_full_queue_keeps_the_newest(store, burn, start, attach):
    target = start(burn, "flat", TIMEOUT * 1000)
    options = ["--rotate", 0.05, "--push-queue", "4K", "-o", "run.data"]
    recorder = attach("record", "--push", store.url, *options, "-p", target.pid).wait_for_error_text("is full")
    # While a request is under way, a newer profile can be dropped before it. So none may come once the store is up.
    with paused(target):
        count = len(rotated())
        wait_until(lambda: len(rotated()) > count + 2 and not captured(rotated()[-2]), "an interval without samples")
        store.open()
        errors = recorder.interrupt().stderr
    dropped, _ = told(errors, "dropped from a full queue")
    assert dropped > 0
    assert [profile.stacks for profile in store.profiles] == list(filter(None, map(captured, rotated())))[dropped:]


def test_setbacks_are_tried_again_with_growing_delays(store, burn, start, attach):
    store.open().setbacks += [answering(429, "slow down", {"Retry-After": 1}), hanging_up, answering(503)]
    target = start(burn, "flat", TIMEOUT * 1000)
    recorder = attach("record", "--push", store.url, "--rotate", 0.1, "-p", target.pid)
    errors = recorder.wait_for_error_text("takes profiles again").interrupt().stderr
    assert "(HTTP 429: slow down)" in errors and store.stacks().total() == sample_count(errors)
    times = [time for time, _ in store.calls]
    assert times[1] - times[0] >= 1 and times[2] - times[1] >= 0.25 and times[3] - times[2] >= 0.5
    assert told(errors, "sent again for want of an answer")[0] == 1


def test_a_refused_request_is_counted_and_holds_up_no_other(store, burn):
    store.open().setbacks += [answering(400, f"no \x1b[2J{SECRET}")]
    arguments = ["record", "--push", store.url, "--rotate", 0.1, "--", burn, "flat", 300]
    errors = snag(*arguments, env=environment(token=SECRET)).stderr
    profiles, samples = told(errors, "dropped because the store refused")
    assert profiles == 1 and samples + store.stacks().total() == sample_count(errors)
    assert "HTTP 400: no \\x1b[2J***" in errors and SECRET not in errors


def test_labels_come_from_the_cgroup(store, puppet, attach):
    places = {
        "web@1.service": {"service_name": "web", "systemd_unit": "web@1.service"},
        f"docker-{CONTAINER}.scope": {"service_name": "puppet", "container_id": CONTAINER},
        "plain": {"service_name": "puppet"},
    }
    cgroup = Cgroup("fleet")
    try:
        recorder = attach("record", "--push", store.open().url, "--label", "env=é a=b", "--cgroup", cgroup.folder)
        for below in places:
            target = puppet()
            cgroup.add(target.pid, below)
            target.order("spin", 100)
        recorder.interrupt()
    finally:
        cgroup.remove()
    common = {"__name__": "process_cpu", "host": socket.gethostname(), "env": "é a=b"}
    assert len(store.profiles) == len(places)
    for labels in places.values():
        assert {**common, **labels} in [profile.labels for profile in store.profiles]


def test_a_name_that_is_not_text_still_makes_a_valid_label(store, burn):
    name = os.fsdecode(b'./a\xff\x1b"b')
    shutil.copy(burn, name)
    snag("record", "--push", store.open().url, "--label", "host=other", "--", name, "flat", 50)
    assert ('a\\xff\\x1b"b', "other") in [(each.labels["service_name"], each.labels["host"]) for each in store.profiles]


@pytest.mark.parametrize(
    "options, name, kind",
    [
        (["--off-cpu"], "off_cpu", ("off_cpu", "nanoseconds")),
        (["--heap"], "memory", ("inuse_space", "bytes")),
        (["-e", "malloc", "--weight", "arg0 - 1"], "weight", ("weight", "count")),
    ],
    ids=["off-cpu", "heap", "weight"],
)
def test_other_kinds_of_profile(store, options, name, kind):
    snag("record", "--push", store.open().url, *options, "-o", "run.data", "--", "sleep", 0.05)
    assert {(profile.labels["__name__"], profile.types[1]) for profile in store.profiles} == {(name, kind)}
    samples = events(snag("report", "--format", "json", *rotated()).stdout, "sample")
    assert sum(profile.weight for profile in store.profiles) == sum(sample["weight"] for sample in samples) > 0


def test_an_interval_beyond_the_limits_of_the_store_is_split(store, build):
    options = ["-e", "leaf", "--buffer", "512M", "--rotate", 600]
    snag("record", "--push", store.open().url, *options, "--", build("multitude.c"), "stacks", MOST_STACKS + 1)
    assert store.stacks().total() == MOST_STACKS + 1
    assert len({profile.time_ns for profile in store.profiles}) == len(store.profiles) > 1


def test_a_process_cannot_make_series_without_end(store, build):
    options = ["-e", "leaf", "--buffer", "64M", "--rotate", 600]
    errors = snag("record", "--push", store.open().url, *options, "--", build("multitude.c"), "names", 1100).stderr
    counts = {profile.labels["service_name"]: profile.stacks.total() for profile in store.profiles}
    assert len(counts) == 1001 and counts["other"] == 100 and "as the service 'other': 100" in errors


def test_credentials_reach_the_store_and_nobody_else(store, burn):
    store.open().prefix = "/below"
    script = f"env; cat /proc/$PPID/environ /proc/$PPID/cmdline; {burn} flat 30 # private"
    settings = environment(user="me", password=SECRET, tenant="team")
    result = snag("record", "--push", f"{store.url}/below/", "--", "sh", "-c", script, env=settings)
    assert "--push" in result.stdout and SECRET not in result.stdout + result.stderr
    [(_, headers)] = store.calls
    assert base64.b64decode(headers["Authorization"].removeprefix("Basic ")).decode() == f"me:{SECRET}"
    assert headers["X-Scope-OrgID"] == "team"
    assert not [text for profile in store.profiles for text in profile.strings if "private" in text]


def test_a_file_of_settings_overrides_the_environment(store, burn):
    Path("settings").write_bytes(f"\ufeff# ours\rSNAG_PUSH_TOKEN = '{SECRET}'\r\n\r\nSNAG_PUSH_TENANT=a".encode())
    Path("settings").chmod(0o644)
    arguments = ["record", "--push", store.open().url, "--push-config", "settings", "--", burn, "flat", 30]
    assert "every user may read settings" in snag(*arguments, env=environment(token="old")).stderr
    assert [(sent["Authorization"], sent["X-Scope-OrgID"]) for _, sent in store.calls] == [(f"Bearer {SECRET}", "a")]


def test_a_redirect_is_not_followed(store, burn):
    with Store() as elsewhere:
        store.open().setbacks += [answering(307, headers={"Location": elsewhere.open().url})]
        snag("record", "--push", store.url, "--", burn, "flat", 30)
        assert len(store.calls) == 2 and not elsewhere.calls


@pytest.mark.parametrize(
    "host, is_trusted, complaint",
    [("127.0.0.1", True, None), ("127.0.0.1", False, "self.signed"), ("localhost", True, "subject name")],
    ids=["good", "unknown", "misnamed"],
)
def test_tls_is_verified(store, burn, start, attach, host, is_trusted, complaint):
    subject = ["-subj", "/CN=store", "-addext", "subjectAltName=IP:127.0.0.1"]
    run("openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", *subject, "-keyout", "key", "-out", "certificate")
    Path("both").write_text(Path("key").read_text() + Path("certificate").read_text())
    store.open("both")
    target = start(burn, "flat", TIMEOUT * 1000)
    settings = environment(ca_file="certificate" if is_trusted else "")
    url = f"https://{host}:{store.port}"
    recorder = attach("record", "--push", url, "--rotate", 0.1, "-p", target.pid, env=settings)
    if complaint:
        assert re.search(complaint, recorder.wait_for_error_text("cannot push").early_errors) and not store.calls
    else:
        wait_until(lambda: store.profiles, "a profile")
        recorder.interrupt()


def test_wrong_usage_starts_nothing_and_repeats_no_secret(store):
    push = ["--push", store.url]
    Path("settings").write_text(f"\n{SECRET}\n")
    for options, settings, message in [
        (["--push", f"http://me:{SECRET}@127.0.0.1:{store.port}"], {}, "no user, password or query"),
        (["--push", f"127.0.0.1:{store.port}"], {}, "not a URL"),
        (["--label", "a=b"], {}, "are for --push"),
        ([*push, "--keep", 2], {}, "name them with -o"),
        ([*push, "--label", "a-b=c"], {}, "'a-b' is not a name"),
        ([*push, "--label", "__name__=c"], {}, "the store's own"),
        ([*push, "--label", "a=b", "--label", "a=c"], {}, "given twice"),
        ([*push, "--push-config", "settings"], {}, "settings: line 2: it is not NAME=VALUE"),
        (push, {"password": SECRET}, "set both"),
        (push, {"token": f"{SECRET}\nHost: x"}, "line break"),
    ]:
        errors = snag("record", *options, "--", "touch", "started", status=2, env=environment(**settings)).stderr
        assert message in errors and SECRET not in errors
    assert os.listdir() == ["settings"]


def test_only_pushing_loads_libcurl():
    libraries = run("ldd", SNAG).stdout
    assert "libbpf" in libraries and "libcurl" not in libraries
