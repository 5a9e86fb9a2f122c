"""Which calls reach outside, so that doing one twice may do harm. A build, a test or a search does not."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from itertools import pairwise

from unhang.core.command_line import WRITE_VERBS, Command, commands_in

MOST_LAUNCHERS = 4
MOST_OWN_WORDS = 8  # Of a wrapper, in front of its command.


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


HTTP_CLIENTS = _set("curl wget http https xh")
DATABASE_CLIENTS = _set(
    "psql mysql mariadb mongo mongosh redis-cli valkey-cli sqlcmd sqlplus cqlsh clickhouse-client snowsql"
)
SENDERS = _set("mail mailx mutt sendmail msmtp swaks kcat mosquitto_pub ansible-playbook")
# These reach outside whatever they do, but only write when a word such as "create" says so.
_SERVICE_CLIENTS = _set(
    """gh glab kubectl oc helm argocd flux terraform tofu terragrunt pulumi cdk sam serverless sls aws gcloud gsutil az
    bq doctl fly flyctl heroku vercel netlify wrangler firebase supabase railway stripe twilio rclone s3cmd nomad vault
    kamal flyway liquibase"""
)
_READ_VERBS = _set(
    """get list ls describe show view status logs log diff plan watch search checks top help download explain fmt
    history kustomize lint ps validate wait"""
)
# Groups of subcommands with which a client sets itself up.
_OWN_SETUP = _set("config configure alias plugin plugins extension components dependency dep")
_NAMES_A_PLACE = _set("-n --namespace --context --profile --project --app -R --repo")
# These work on local files, except with one of a few subcommands.
_PUSHES = {
    **dict.fromkeys(_set("git hg jj docker podman gem nuget dotnet dvc"), _set("push send-email")),
    "svn": _set("commit ci"),
    "twine": _set("upload"),
    "alembic": _set("upgrade downgrade"),
}
_RUNS_EACH_WORD = _set("make just task rake mvn mvnw gradle gradlew sbt")
INTERPRETERS = _set("sh bash zsh source . python python3 node ruby tsx")
_TASK_RUNNERS = (
    _RUNS_EACH_WORD
    | INTERPRETERS
    | _set("npm pnpm yarn bun deno cargo uv poetry pdm hatch flit mix fab invoke nox tox cap mise nx turbo")
)
_WORKS_ON_FILES = _set("install add build check lint test pytest unittest mypy ruff py_compile")
_CONTAINER_TOOLS = _set("docker docker-compose podman kubectl oc")
_LAUNCHERS = _CONTAINER_TOOLS | _set("uv poetry pdm pipx bundle pnpm yarn npm python python3 op doppler")
_LAUNCHER_OPTIONS = _set("-e -u -v -w -p --env --env-file --user --name --network --with --python --project")
_KNOWN = HTTP_CLIENTS | DATABASE_CLIENTS | SENDERS | _SERVICE_CLIENTS | _TASK_RUNNERS | _LAUNCHERS
_KNOWN |= {*_PUSHES, "ssh", "scp", "rsync"}
_SHIPS = r"(?i)(?:re)?(?:deploy|publish|migrate)(?![a-z])"
_ONLY_PREPARES = r"(?i)(?<!la)test|build|check|lint|dry|plan|local|:status"
_REHEARSAL = r"--dry-?run(?:=(?!none|false)\w+)?|--help|--what-?if|--(?:syntax-)?check|--plan"
_REHEARSES_WITH_N = _set("git make rsync sh bash zsh")
_LOOKS_ONLY = _set(
    """cat cd date df du echo free grep head hostname id journalctl ls ps pwd rg stat tail true uname uptime wc which
    whoami"""
)
# What follows these is a file or a name, and never a command or a subcommand.
_TAKES_NAMES = _LOOKS_ONLY | _WORKS_ON_FILES
_TAKES_NAMES |= _set("chmod chown cp diff find less man mkdir mv pgrep printf rm sed service shellcheck tar touch vim")
_READS_SQL = r"(?i)\s*(?:$|(?:select|with|use|show|describe|desc|explain)\b|\\(?:d|l|conninfo))"
_WRITES_SQL = r"""(?ix) \b(?:into|insert|update|delete|merge|analyze)\b
    | \b(?!(?:count|sum|min|max|avg|now|version|coalesce|in|lower|upper)\()\w+\(  # Any other function may write."""
_READS_REDIS = _set("get mget hget hgetall keys scan ping info exists ttl type llen lrange smembers dbsize")
_READ_TOOL = _set(
    """get list read search find fetch query describe show view lookup check status count browse inspect snapshot
    screenshot wait diff log logs info whoami ping grep glob test tests build lint resolve navigate"""
)


def outward_part(command: Command, outside: Sequence[str] = (), inside: Sequence[str] = ()) -> Command | None:
    """The command, or the one that it launches, if it reaches outside. The user's patterns overrule ours."""
    candidates = launched = [command]
    for _ in range(MOST_LAUNCHERS):
        launched = [inner for outer in launched for inner in _launched_by(outer) or _wrapped_by(outer)]
        candidates = candidates + launched
    if any(_matches(each, inside) for each in candidates):
        return None
    return next((each for each in reversed(candidates) if _matches(each, outside) or _writes(each)), None)


def is_reading_tool(name: str) -> bool:
    """Of an MCP tool. A hook is not told what the server declares, so the name is all there is to go by."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    if words[:1] in (["get"], ["list"]) and not {"and", "or"} & set(words):
        return True  # What follows is a noun, as in get_merge_request.
    if words[:1] in (["post"], ["mark"]):
        return False
    return bool(_READ_TOOL & set(words)) and WRITE_VERBS & set(words) <= {"run", "comment", "review", "label", "post"}


def plain_words(command: Command) -> list[str]:
    return [word for word in command.words[1:] if not word.startswith("-")]


def _launched_by(command: Command) -> list[Command]:
    """`psql …` for `uv run psql …` or `docker compose exec db psql …`."""
    words = command.words
    at = next((at + 1 for at, word in enumerate(words[:6]) if word in ("run", "exec", "dlx", "-m")), None)
    if at is None or command.program not in _LAUNCHERS:
        return []
    while at < len(words) and words[at].startswith("-"):
        at += 2 if words[at] in _LAUNCHER_OPTIONS else 1
    at += command.program in _CONTAINER_TOOLS  # The container's name.
    if "--" in words[:-1] and command.program in ("kubectl", "oc"):
        at = words.index("--") + 1
    return commands_in(words[at:])


def _wrapped_by(command: Command) -> list[Command]:
    """Any program that we do not know may be a wrapper: `git push` for `flock /tmp/lock git push`."""
    if command.program in _KNOWN or command.program in _TAKES_NAMES:
        return []
    for at, (before, word) in enumerate(pairwise(command.words[: MOST_OWN_WORDS + 1]), 1):
        if before != "run" and (before in WRITE_VERBS | _READ_VERBS | _WORKS_ON_FILES):
            break  # As in `apt install mysql`.
        if before == "-c" and " " in word:
            return commands_in(word)
        if before == "--" or re.match(r"\./.*\.\w+$", word[:200]) or (word in _KNOWN and word != "."):
            return commands_in(command.words[at:])
    return []


def _matches(command: Command, patterns: Iterable[str]) -> bool:
    spellings = " ".join(command.words), " ".join([command.program, *command.words[1:]])
    return any(
        fnmatchcase(text, pattern) or fnmatchcase(text, pattern.removesuffix(" *"))
        for pattern in patterns
        for text in spellings
    )


def _writes(command: Command) -> bool:
    program, words = command.program, plain_words(command)
    if _is_rehearsal(command):
        return False
    if program in HTTP_CLIENTS or (program in ("gh", "glab") and words[:1] == ["api"]):
        return _sends_request(command)
    if program in DATABASE_CLIENTS:
        return not _only_queries(command)
    if program == "ssh":
        return _runs_remotely(command)
    if program in ("scp", "rsync"):
        return bool(words and re.match(r"[^/]{2,}:", words[-1]))
    if program in _SERVICE_CLIENTS:
        return _changes_service(command)
    if program in _PUSHES:
        name, *rest = subcommand(command)
        is_group = name in ("compose", "image", "git", "lfs", "subtree", "nuget")
        return (
            name in _PUSHES[program] or (is_group and rest[:1] == ["push"]) or ("build" in words and "--push" in rest)
        )
    return program in SENDERS or _is_named_to_ship(program, words[:3])


def _changes_service(command: Command) -> bool:
    places = {value for option, value in pairwise(command.words) if option in _NAMES_A_PLACE}
    words = [word for word in plain_words(command)[:6] if word not in places]
    if words and (words[0] in _OWN_SETUP or (command.program, words[0]) == ("helm", "repo")):
        return "push" in words
    verbs = [verb for word in words for verb in re.split("[-:]", word)]
    verb = next((verb for verb in verbs if verb in _READ_VERBS or verb in WRITE_VERBS - {"run"}), None)
    return verb in WRITE_VERBS if verb else "run" in verbs or "--prod" in command.words


def _is_named_to_ship(program: str, words: list[str]) -> bool:
    """Of a script, a task or the subcommand of a program that we do not know, the name is all there is to go by."""
    if program in _TASK_RUNNERS:
        names = [word.rpartition("/")[2] for word in words]
        if program not in _RUNS_EACH_WORD and _WORKS_ON_FILES & set(names):
            return False
    elif program in _TAKES_NAMES or (_READ_VERBS | _WORKS_ON_FILES) & set(words):
        names = [program]
    else:  # A bare "deploy" is as likely to be a directory, as in `eslint deploy`.
        names = [program, *(word for word in words if re.fullmatch("[a-z:]+", word) and word != "deploy")]
    tasks = [task for name in names if not re.search(_ONLY_PREPARES, name) for task in name.split(":")]
    return any(re.match(_SHIPS, task) for task in tasks)


def _is_rehearsal(command: Command) -> bool:
    options = command.words[1:2] if command.program in INTERPRETERS else command.words[1:]
    if command.program in _REHEARSES_WITH_N and any(re.fullmatch(r"-[avzPr]*n[avzPr]*", word) for word in options):
        return True
    # With a value, --version says which one to ship.
    return command.words[-1] == "--version" or any(re.fullmatch(_REHEARSAL, word) for word in command.words)


def subcommand(command: Command) -> tuple[str, ...]:
    """Its words from the subcommand on: `push origin` for `git -C app push origin`."""
    at = 1
    while at < len(command.words) and command.words[at].startswith("-"):
        at += 2 if command.words[at] in ("-C", "-c", "-R", "-H", "--git-dir", "--work-tree", "--context") else 1
    return command.words[at:] or ("",)


def _sends_request(command: Command) -> bool:
    options = " ".join(word[:100].replace(" ", "_") for word in command.words[1:]) + " "
    if method := re.search(r"(?:^| )(?:-[a-zA-Z]*X|--request\b|--method\b)[ =]?(\S+)", options):
        return method[1].upper() not in ("GET", "HEAD", "OPTIONS")
    if command.program == "curl":
        has_body = re.search(r"(?:^| )(?:-[sSfLkvigNq046#]*[dFT]|--(?:data|form|json|upload-file))", options)
        return bool(has_body) and not re.search(r"(?:^| )(?:-[sSfL]*G[sSfL]*|--get) ", options)
    if command.program == "wget":
        return "--post-" in options
    if command.program in ("gh", "glab"):
        is_query = " graphql " in options and not any("mutation" in word for word in command.words)
        return not is_query and bool(re.search(r" (?:-[fF]|--(?:raw-)?field|--input)", options))
    first, *items = plain_words(command) or [""]
    has_items = any(re.match(r"[\w.\[\]-]+(?::?=(?!=)|@)", item) for item in items) or bool(command.stdin)
    return first.upper() in ("POST", "PUT", "PATCH", "DELETE") or (has_items and first.upper() != "GET")


def _only_queries(command: Command) -> bool:
    words = command.words
    if command.program in ("redis-cli", "valkey-cli"):
        values = {value for option, value in pairwise(words) if option in ("-h", "-p", "-a", "-n", "-u")}
        return next((word.lower() for word in plain_words(command) if word not in values), "") in _READS_REDIS
    asked = r"-[a-zA-Z]*[ce]|-[qQ]|--(?:command|execute|query)"
    given = [value for option, value in pairwise(words) if re.fullmatch(asked, option)]
    sql = ";".join([*given, command.stdin]).strip(";")
    if any(re.match(r"-f$|--file\b", word) for word in words) or not sql:
        return "-l" in words
    return all(re.match(_READS_SQL, statement) for statement in sql.split(";")) and not re.search(_WRITES_SQL, sql)


def _runs_remotely(command: Command) -> bool:
    words, at = command.words, 1
    while at < len(words) and words[at].startswith("-"):
        at += 2 if re.fullmatch(r"-[a-zA-Z]*[bcDeEFiJlLmoOpRSwW]", words[at]) else 1
    line = " ".join(words[at + 1 :]) or command.stdin
    writes_file = re.search(r"(?:^|\s)\d?>>?+ *+(?!&|/dev/null)", line)
    return bool(writes_file) or not all(map(_only_looks, commands_in(line)))


def _only_looks(command: Command) -> bool:
    verbs = [word for word in (command.program, *command.words[1:3]) if word in _READ_VERBS or word in WRITE_VERBS]
    return command.program in _LOOKS_ONLY or (bool(verbs) and verbs[0] in _READ_VERBS)
