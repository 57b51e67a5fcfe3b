"""What counts as a credential, what must survive beside one, and how it comes back. All made up."""

import re
import shlex
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpiwhy import wording
from mpiwhy.recording import records
from mpiwhy.recording.format import file_head, frame
from mpiwhy.recording.reader import read_directories
from mpiwhy.recording.secrets import Secrets
from mpiwhy.recording.writer import Writer
from mpiwhy.redaction.recording import redact
from mpiwhy.report.formats import FORMATS
from tests.support.bounds import bounded
from tests.support.reports import result_and_run
from tests.support.store_recordings import STORE, unpack

NODE = records.Node("run", "node", "6.1", 0.0, 0.0, "0", records.Topology(["0"], ["0"], {}))


def as_written(text):
    """In the tables, « and » enclose what must be masked, and nothing else may change."""
    return text.replace("«", "").replace("»", "")


def as_stored(text):
    return re.sub("«[^»]*»", "«»", text)


def places(text):
    return wording.MASKED.sub("«»", text)


def check(mask, texts):
    secrets = Secrets({})
    masked = mask(secrets, [*map(as_written, texts)])
    assert [*map(places, masked)] == [*map(as_stored, texts)]
    assert [*map(secrets.restored, masked)] == [*map(as_written, texts)]
    assert mask(Secrets({}), masked) == masked


COMMANDS = [
    "env HF_TOKEN=«abc» hf_token=«abd» Db_PassWord=«1234» hF_tOkEn=«abe» OMP_NUM_THREADS=4 mpirun",
    "env PGPASSWORD=«pg» MYSQL_PWD=«my» OPENAI_KEY=«oa» GH_PAT=«gh» TOKEN_2=«two» SECRET_KEY_BASE=«b» app",
    "mpirun -x AWS_SECRET_ACCESS_KEY=«/Ab+c/d=» -x AWS_ACCESS_KEY_ID=«id» -x HF_TOKEN -n 2 app",
    "mpirun -x 'PASSWORD=«a b,c;d=e»' -x 'SECRET=«$ecret»' -x=TOKEN=«x» -n 2 app",
    "app --password=«a» --api-key «b» --clientSecret «c» -passwd «-9d» --db.pass «e» -Dapi_key=«f» in",
    "app --key=«k3y-Value» --auth «u:p» --access_token «t» --credentials «c» --wandb-key «w»",
    "mpiexec -genv API_KEY «a» -env Token «b» -genv SECRET=«c» -genvlist TOKEN,HOME -n 2 app",
    "srun '--export=ALL,TOKEN=«a;b»,OMP_NUM_THREADS=2,PATH' -n 2 app",
    "srun --export TOKEN=«a»,ALL --export 'A=1,SECRET=«\"b,c\"»,B=2' app",
    "mpirun --mca mca_base_env_list 'TOKEN=«a,b c»;OMP_NUM_THREADS=2;HOME' --mca x_password «p» app",
    "env 'OMPI_MCA_mca_base_env_list=A=1;token=«a»;B=2' SLURM_EXPORT_ENV=TOKEN=«b»,ALL mpirun",
    "app postgres://me:«p@ss»@db:5432/x@v1 amqp://me:«a/b»@q https://«abcdefghij0123456789ab»@git.example/r",
    "app 'https://s3.example/o?part=1&X-Amz-Signature=«0f3a»&v=2' --opts=user=me,password=«a»,db=x",
    "curl -H 'Authorization: Bearer «a.b»' -H 'authorization:Basic «dXNlcg==»' -H X-Api-Key:«abcdef» x",
    "curl -H 'Cookie: «a=b; c=d»' -H 'X-Auth-Token: «t»' -u me:«pw» x",
    "env REDISPASS=«r» WANDBKEY=«0123456789abcdef01» BYPASS=cache app --set db.password «p» --set a b",
    "app https://hooks.slack.com/services/«T000/B000/abcdefabcdef» https://slack.com/help/1",
    "sshpass -p «pw» ssh -p 22 host",
    "mysql -u me -p«pw» db",
    """app --config '{"api_key": "«a b»", "steps":3,"password":"«c»"}'""",
    f"app «ghp_{'a1' * 18}» «hf_{'aB' * 17}» x=«AKIA{'A1' * 8}» «sk-proj-{'Ab1' * 10}»",
    "app '«-----BEGIN RSA PRIVATE KEY-----\nAAAA\n-----END RSA PRIVATE KEY-----»' in",
    "app «made-up-42» --token «made-up-42» in-«made-up-42».txt",
    "sh -c 'TOKEN=«a» mpirun -x \"PASSWORD=«b c»\" -n 2 app --secret «d»;echo done'",
    "bash -lc 'export API_KEY=\"«a;b»\"&&mpirun --token \\\n «c\\$d» app'",
    """sh -c 'ssh n1 "orted -mca mca_base_env_list \\"A=1;TOKEN=«a b»;B=2\\" -n 2"'""",
    "ssh n1 'cd x; app --token «a» --steps 3'",
    "sbatch '--wrap=TOKEN=«a» srun app'",
    "lmp -var api_token «a» -var steps 3",
]
ORDINARY = [
    "app --tokenizer bert --max-tokens 512 --keyframes 3 --passes 2 --pass 2 --bypass cache",
    "app --key name --sort-key time2 --hotkey F1 --monkey x1 --author me --auth none --key-size 2048",
    "app --eos-token '</s>' --pad_token_id=50256 --token-budget 1000000 --token-dropout 0.1 --tokens a.txt",
    "app --password-file pw.txt --token-env HF --no-password in --use-token --n 2 --secret ./s --token : b",
    "env TOKENIZERS_PARALLELISM=false SSH_AUTH_SOCK=/tmp/a PWD=/x TOKEN= USE_TOKEN=true compass=north app",
    "env UCX_IB_PKEY=0x8001 MPIR_CVAR_CH4_OFI_ENABLE_MR_PROV_KEY=1 I_MPI_AUTH_METHOD=delegate app",
    "env GOOGLE_APPLICATION_CREDENTIALS=/etc/a.json OMP_WAIT_POLICY=passive PASS_ORDER=a,b app",
    "mpirun -H secret:4,token2:4 -x HF_TOKEN app token password --pattern a1 -envlist TOKEN app",
    "prted --prtemca prte_hnp_uri 'prterun-a-1@0.0;tcp://10.0.0.1:5:24;b@1' ssh://me@host http://h:80/a@b",
    'sh -c \'TOKEN=$HF_TOKEN app --password "${pw}" --secret $(cat f) --token "$(cat g)"; ls\'',
    "app sk-learn-benchmark-results-of-today hf_model task-1 asia",
]


@pytest.mark.parametrize("line", COMMANDS + ORDINARY)
def test_a_command(line):
    check(Secrets.in_words, shlex.split(line))


@pytest.mark.parametrize("line", COMMANDS + ORDINARY)
def test_the_same_command_in_a_script_or_a_log(line):
    hidden = [value for word in shlex.split(line) for value in re.findall("«([^»]*)»", word)]
    for mask in (Secrets.in_script, Secrets.in_prose):
        masked = mask(secrets := Secrets({}), as_written(line))
        assert secrets.restored(masked) == as_written(line)
        assert len(wording.MASKED.findall(masked)) == len(hidden), masked
        assert len(places(masked)) <= len(as_stored(line)), masked


@pytest.mark.parametrize(
    "line",
    [
        "[3] error: can't log in with password=«hunter2», won't retry",
        "warning: request failed (token: «abc123»), retry 7",
        "Namespace(lr=0.1, hf_token='«a b»', max_tokens=512)",
        "args: ['train.py', '--token', '«abc»', '--steps', '3']",
        '{"headers":{"Authorization":"Bearer «abc»"},"key":"name"}',
        "+ export API_KEY=«abc»",
        "db.password = «abc»",
        "cut short at https://me:«hunt»",
        '"/usr/bin/mpiexec" "-x" "TOKEN=«a b»" "-n" "2" "./app" "--password" "«c»"',
        "PASS: test_io, pass=3, tokens/s: 1200, token: 17, key: velocity, at auth::token(std::string)",
        "Permission denied (publickey,password). See http://example.org/help",
    ],
)
def test_a_line_of_a_log(line):
    check(lambda secrets, texts: [secrets.in_prose(texts[0])], [line])


def test_a_launchers_file():
    text = """\
btl = self,vader
my_password=«two words»
mca_base_env_list = "TOKEN=«a b»;OMP_NUM_THREADS=2"\r
-x SECRET=«b» --mca pml ob1 --mca api_key "«c d»" -x OMP_PLACES=cores
-np 2 -x HF_TOKEN=«e» ./app --password «f» in.txt
"""
    check(lambda s, texts: [s.masked(records.TextFile("parameters", "f", texts[0])).text], [text])


def test_settings():
    settings = {
        "OMPI_MCA_mca_base_env_list": "HF_TOKEN=«a»;OMP_NUM_THREADS=2",
        "SLURM_EXPORT_ENV": "password=«b»,ALL",
        "OMPI_MCA_plugin_token": "«c»",
        "I_MPI_HYDRA_UUID": "5a0f0000-1c2b-4d3e-0000-0123456789ab",
    }

    def mask(secrets, values):
        return list(secrets.masked(dict(zip(settings, values, strict=True))).values())

    check(mask, list(settings.values()))


def test_each_value_has_a_variable_of_its_own_and_none_that_holds_something_else():
    secrets = Secrets({"MY_TOKEN": "mine", "TOKEN": "other", "API_KEY": "made-up-42"})
    words = [
        "TOKEN=a",
        "TOKEN=b",
        "TOKEN=a",
        "TOKEN=mine",
        "--pwd",
        "c",
        "--api-token",
        "d",
        "made-up-42",
        "mine",
    ]
    assert wording.MASKED.findall(" ".join(secrets.in_words(words))) == [
        *("TOKEN_2", "TOKEN_3", "TOKEN_2", "MY_TOKEN", "PASSWORD", "API_TOKEN", "API_KEY")
    ]


def test_a_password_that_is_a_plain_word_is_masked_only_under_its_name():
    words = ["psql", "postgres", "--password=postgres"]
    masked = Secrets({"POSTGRES_PASSWORD": "postgres"}).in_words(words)
    assert [*map(places, masked)] == ["psql", "postgres", "--password=«»"]


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_pasted_line_has_the_real_values_or_does_not_run(shell):
    value = "a 'b' \"c\" $d *"
    words = ["printf", "%s|", f"TOKEN={value}", "--export=A=1 2,SECRET=s,B=2", "--password", "p"]
    line = wording.shell_line(Secrets({}).in_words(words))
    variables = {"TOKEN": value, "SECRET": "s", "PASSWORD": "p"}

    def paste(env):
        return subprocess.run(
            [f"/bin/{shell}", "-c", line], env=env, capture_output=True, text=True
        )

    assert paste(variables).stdout == "".join(f"{word}|" for word in words[2:])
    refused = paste(variables | {"SECRET": ""})
    assert (refused.returncode != 0, refused.stdout) == (True, "")
    assert "SECRET: set-this-secret" in refused.stderr


PIECES = [*"=:;,'\"\\ \n$()-@/{}a1é\0", "token", "--password", "-c", "--export", "://", "key", "curl", "-u", "Bearer ", "x_env_list", "${A:?set-this-secret}"]  # fmt: skip


@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=14).map("".join), max_size=5))
def test_whatever_is_masked_comes_back(words):
    secrets = Secrets({})
    assert [*map(secrets.restored, secrets.in_words(words))] == words
    file = records.TextFile("parameters", "f", "\n".join(words))
    assert secrets.masked(file).text.count("\n") <= file.text.count("\n")


@pytest.mark.parametrize(
    "unit",
    ["token=", "a=", "'", '"\\', "://a:", "token: ", "--token 1a ", "-c ", "eyJ", "key.", "=' "],
)
def test_a_long_odd_text_takes_no_longer_than_its_length_asks(unit):
    with bounded():
        for mask in (Secrets.in_prose, Secrets.in_script):
            text = f"key {unit * (60_000 // len(unit))} --password hunter2"
            assert len(mask(Secrets({}), text)) < 10 * len(text)


def test_no_kind_of_record_is_stored_with_one(tmp_path):
    argv, process = ["app", "--token", "hunter2"], (1, 0.0)
    settings = {"SLURM_EXPORT_ENV": "ALL,TOKEN=hunter2"}
    writer = Writer(str(tmp_path), NODE)
    for record in (
        records.Run("0", argv, "/", settings, 0.0, 1, argv),
        records.Ancestor(process, None, "sh", argv, "0"),
        records.Process(0, process, None, "app", argv, "0", None, [], settings, True),
        records.Leftover(0, process, argv),
        records.TextFile("parameters", "tune", "-x TOKEN=hunter2"),
        records.Log("stderr", 2, 9, [records.Message("bad password=hunter2", 2)]),
        records.CtestEntry(process, "t", '"app" "--token" "hunter2"', 1.0, 0.0, 1.0),
        records.Named(process, "test_login[password=hunter2]"),
        records.Gap("`app --token hunter2`", "", ""),
    ):
        writer.add(record)
    writer.close()
    (stored,) = tmp_path.iterdir()
    assert (b"hunter2" in stored.read_bytes(), stored.read_bytes().count(b"set-this")) == (
        False,
        12,
    )


def test_an_old_recording_is_masked_as_it_is_reported(tmp_path):
    directory = unpack("inflated-slots", tmp_path / "r")
    (path,) = directory.iterdir()
    old = read_directories([str(directory)]).streams[0]
    found = [record for kind in records.KINDS for record in old.all(kind)]
    for record in (each for each in found if "./chatty" in getattr(each, "argv", ())):
        record.argv.append("--password=hunter2")
    path.write_bytes(file_head() + b"".join(map(frame, found)))
    assert b"hunter2" in path.read_bytes()
    recording = read_directories([str(directory)])
    for each in (recording, redact(recording)):
        result, run = result_and_run(each)
        assert result.findings[0].fixes[0].argv[-1] == "--password=${PASSWORD:?set-this-secret}"
        for form in FORMATS:
            assert "hunter2" not in FORMATS[form].write(result, run)


def test_no_stored_recording_of_a_real_job_is_changed(tmp_path, monkeypatch):
    monkeypatch.setattr(Secrets, "masked", lambda _, record: record)
    for name in [path.name.removesuffix(".0.gz") for path in STORE.glob("*.0.gz")]:
        recording, secrets = read_directories([str(unpack(name, tmp_path / name))]), Secrets({})
        for record in (record for kind in records.KINDS for record in recording.all(kind)):
            assert secrets._in(record) == record


def test_a_job_without_a_credential_is_spared_the_search():
    script = """
import sys
from mpiwhy.recording.secrets import Secrets
Secrets({"SSH_AUTH_SOCK": "/tmp/a", "HF_TOKEN": "made-up-42"}).masked(["mpirun", "--path", "./app"])
print("mpiwhy.recording.secrets.spans" in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", script]) == b"False\n"
