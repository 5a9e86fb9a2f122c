"""The signs by which an error shows how far its request got: its code, the name of its class, and its wording.

Exceptions, returned values and MCP errors are all read by these tables. No library is imported for it.
"""

import errno
import re
from enum import Enum, auto
from functools import lru_cache

from unhang.core.status import Reason


class Sign(Enum):
    TIMEOUT = auto()  # It was sent, and someone stopped waiting.
    LOST = auto()  # It was sent, and the answer broke off or cannot be read.
    UNSENT = auto()  # It never left.
    ANSWERED = auto()  # The far side said no.


DOUBTS: dict[Sign | None, Reason] = {Sign.TIMEOUT: Reason.TOOL_TIMEOUT, Sign.LOST: Reason.CONNECTION_LOST}

# Any other HTTP status from 400 up is an answer.
GATEWAY_STATUSES = {502: Sign.LOST, 520: Sign.LOST, 504: Sign.TIMEOUT, 524: Sign.TIMEOUT}
# The MCP SDKs' own timeouts (1.x, then 2.x and TypeScript), and a gateway's.
_RPC_TIMEOUTS = (408, -32001, 504)
# The protocol gives -32001 no meaning, and servers also use it to turn a request down.
_RPC_REFUSAL = r"(?i)auth|forbidden|denied|permission|invalid|required|not (?:found|allowed)|no such|limit|quota"
# These are also given when no connection could be made, which the wording then says.
GRPC_CODES = {"DEADLINE_EXCEEDED": Sign.TIMEOUT, "UNAVAILABLE": Sign.LOST, "CANCELLED": Sign.LOST}
# Whole, or by their class. Any other is an answer, but for HY000, which says nothing.
SQLSTATES = {
    **dict.fromkeys(("57014", "25P03", "25P04", "HYT00"), Sign.TIMEOUT),
    **dict.fromkeys(("08", "40003", "57P01", "57P02"), Sign.LOST),
    **dict.fromkeys(("08001", "08004"), Sign.UNSENT),
    "HY000": None,
}
ERRNOS = dict.fromkeys((errno.ENETRESET, errno.ENOTCONN, errno.EHOSTUNREACH, errno.ENETUNREACH), Sign.LOST)

_HTTPX = r"^http(?:x|core)2?\."
# Each is tried on "package.Class". A package is named only where others use the same name for something else.
_NAMES = (
    (
        Sign.UNSENT,
        r"Connect(?:Error|Timeout|ionRefused)|ClientConnector|(?:New|Endpoint|Proxy|NoValid|Max)Connection",
        r"NameResolution|gaierror|Pool(?:Timeout|Exhausted)|EmptyPool|WaitQueue|ServerSelection|CertVerification",
        r"^(?:psycopg|aiohttp)\.ConnectionTimeout",
    ),
    (
        Sign.LOST,
        r"Connection(?:Reset|Aborted|Closed|Lost)|Disconnect|StreamClosed|EndOfStream|IncompleteRead",
        r"Broken(?:Pipe|Resource|Executor)|ClosedResource|SSL(?:EOF|ZeroReturn|Syscall)|BadStatusLine|ChunkedEncoding",
        r"Unexpected(?:EOF|Close)|Client(?:Payload|OS)Error|ResponseStreaming|(?:Remote|^urllib3\.)ProtocolError",
        _HTTPX + "(?:Read|Write|Close)Error",
    ),
    (Sign.TIMEOUT, r"(?<!\.API)(?<!\.Model)(?:Timeout(?:Error|Exception|Expired)?|TimedOut)$|DeadlineExceeded"),
    (Sign.ANSWERED, r"Authentication|\.(?:Integrity|Programming|Data)Error$"),
)
# Raised alike before and after sending. The cause or the wording tells which, and with neither we assume the worse.
_VAGUE_NAMES = (
    (Sign.TIMEOUT, r"\.(?:API|Model)TimeoutError$"),
    (
        Sign.LOST,
        r"(?:Connection|Network|Socket|Communication)(?:Error|Exception|Failure)$|^psycopg2?\.OperationalError",
    ),
)
# The functions in which a library connects. It raises the same types there as for reading: only the place differs.
CONNECTING = r"_*(?:sock_)?connect(?:_cb)?|(?:create|open)_connection|getaddrinfo|do_handshake"

SEARCHED = 2000  # Characters at each end of a text.

_STATUS = r"(?:status|status[ _]?code|http|http/[\d.]+|error|error code)\W{1,4}"
# The first row with a phrase in the text decides. So "read timed out, then refused" is in doubt, and neither
# "connect timed out" nor "fetch failed: ECONNREFUSED" is.
_WORDING = (
    (
        Sign.TIMEOUT,
        r"read(?:ing)? timed out|readtimeout\w*|read etimedout",
        rf"gateway time-?out(?! (?:must|should|is|cannot))|{_STATUS}5[02]4",
        r"may have been carried out|may or may not have finished",  # An unhang further down.
    ),
    (
        Sign.LOST,
        r"econnreset|econnaborted(?!.{0,9}timeout)|epipe|socket hang up|other side closed|broken pipe|forcibly closed",
        r"connection (?:to the mcp server )?(?:was |has been |unexpectedly )?(?:reset|closed|lost|aborted|broken)",
        r"connection (?:terminated|dropped)|lost connection|closed (?:the )?connection|socket closed",
        r"server has gone away|channel closed|stream removed|rst_stream",
        r"(?:server|remote) ?disconnected|connectionreseterror|remoteprotocolerror|readerror|incomplete ?read",
        r"empty reply from server|bytes (?:missing|remaining to read)|premature close",
        r"(?:stream|response) ended (?:without a response|prematurely)",
        rf"bad gateway|{_STATUS}5(?:02|20)|upstream connect error or disconnect/reset(?!.{{0,120}}connection failure)",
        # An MCP client's words for an HTTP reply with no JSON-RPC in it, such as a gateway's page.
        r"server returned an error response|failed: (?:unexpected content type|failed to parse (?:sse|json) \w+)",
    ),
    (
        Sign.UNSENT,
        r"connect ?(?:timeout(?:error|exception)?|timed out|etimedout)|dial (?:tcp|udp|unix)|handshake time[d ]*out",
        r"time[d ]*out (?:error )?(?:while |when )?(?:connecting|(?:trying |attempting )?to connect)",
        r"(?:can't|cannot|could not|couldn't|failed to|unable to) (?:connect|establish)",
        r"pool ?timeout|\w*pool limit|(?:waiting for|acquiring|acquire|get|checking out) an? (?:\w+ )?connection",
    ),
    (
        Sign.ANSWERED,
        r"lock (?:wait |request )?time-?out",  # The database undid the statement.
        # What ran out is a login, so the request was turned away. A bare "session" may be a connection.
        r"(?:session|login|token) (?:has )?timed[ -]out.{0,40}?\b(?:(?:log|sign)[ -]?[io]n|re-?authenticate)",
    ),
    (
        Sign.TIMEOUT,  # Never the bare word: "timeout must be positive" is an ordinary error.
        r"timed[ -]out|deadline[ _]?exceeded|e(?:socket)?timedout|\w*timeout(?:error|exception)",
        r"time-?out (?:of \S+ ?\w* |\d+ ?m?s )?(?:was |has )?(?:exceeded|expired|reached)",
        r"timeout (?:after|while|waiting|awaiting|reading)|(?:^|(?<=: ))timeout(?=\W*$)",
        r"(?:request|read|socket|operation|i/o|due to(?: statement)?) time-?out(?! (?:must|should|is|cannot))",
    ),
    (
        Sign.UNSENT,
        r"econnrefused|connection ?refused\w*|actively refused|enotfound|eai_again|no such host|getaddrinfo",
        r"name or service not known|name resolution|(?:could not|failed to) (?:resolve|translate host)",
        r"connection (?:failed|failure|is bad)|error (?:-?\d+ )?connecting to",
        r"certificate verify failed|too many connections",
    ),
    # Node's, Go's and others' words for any break, before or after sending.
    (Sign.LOST, r"fetch failed|failed to fetch$|(?<=\": )(?:unexpected )?eof|(?:network|connection) ?error"),
)
# A quoted name, such as a column's, says nothing about what happened.
_QUOTED_NAME = r"""\b(?:column|field|table|key|property|argument|parameter) (["'`]).{0,80}?\1"""

# A text that is nothing but a code, such as REQUEST_TIMEOUT. Inside a sentence, such a word names a setting.
_ERROR_CODE = r"[a-z]+(?:_[a-z]+)+"


def sign_in(text: str) -> Sign | None:
    """What the wording of an error says, in any library or language."""
    if len(text) > 2 * SEARCHED:
        text = f"{text[:SEARCHED]}\n{text[-SEARCHED:]}"
    text = re.sub(_QUOTED_NAME, "", text.lower())
    if re.fullmatch(_ERROR_CODE, text):
        text += "\n" + text.replace("_", " ")  # Some codes are listed as they are.
    return next((sign for sign, *phrases in _WORDING if re.search(rf"\b(?:{'|'.join(phrases)})\b", text)), None)


@lru_cache(maxsize=1024)
def sign_of_class(lineage: tuple[str, ...]) -> tuple[Sign | None, bool]:
    """What the first name that says anything says, and whether that holds whatever caused the error."""
    for name in lineage:
        for table in (_NAMES, _VAGUE_NAMES):
            for sign, *patterns in table:
                if re.search("|".join(patterns), name):
                    return sign, table is _NAMES
    return None, False


def http_status(holder: object) -> int | None:
    """Of a response, or of an error that tells of one."""
    for name in ("status_code", "http_status", "status"):
        if isinstance(status := getattr(holder, name, None), int) and 100 <= status < 599:
            return status
    return None


def sign_of_status(status: int | None) -> Sign | None:
    return GATEWAY_STATUSES.get(status, Sign.ANSWERED) if status and status >= 400 else None


def is_response(value: object) -> bool:
    """By its type, since asking anything else for a `status` may run a query."""
    return type(value).__name__.endswith("Response")


def sign_of_rpc_error(code: object, message: str) -> Sign | None:
    is_timeout = code in _RPC_TIMEOUTS and not (code == -32001 and re.search(_RPC_REFUSAL, message[:SEARCHED]))
    return Sign.TIMEOUT if is_timeout else sign_in(message)


def doubt_in(text: str, rpc_code: object = None) -> Reason | None:
    """Why an error's text, or its JSON-RPC code, leaves open whether the work was done, if it does."""
    return DOUBTS.get(sign_of_rpc_error(rpc_code, text))
