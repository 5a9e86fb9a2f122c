"""The signs by which an error shows how far its request got. Exceptions, results and MCP errors share them."""

import re
from enum import Enum, auto

from unhang.core.status import Reason


class Sign(Enum):
    TIMEOUT = auto()  # It was sent, and someone stopped waiting.
    LOST = auto()  # It was sent, and the answer broke off or cannot be read.
    UNSENT = auto()  # It never left.
    ANSWERED = auto()  # The far side said no.


DOUBTS: dict[Sign | None, Reason] = {Sign.TIMEOUT: Reason.TOOL_TIMEOUT, Sign.LOST: Reason.CONNECTION_LOST}

GATEWAY_STATUSES = {502: Sign.LOST, 520: Sign.LOST, 504: Sign.TIMEOUT, 524: Sign.TIMEOUT}
# The MCP SDKs' own timeouts (1.x, then 2.x and TypeScript), and a gateway's.
RPC_TIMEOUTS = (408, -32001, 504)

SEARCHED = 2000  # Characters at each end of a text.

_STATUS = r"(?:status|status[ _]?code|http|http/[\d.]+|http error|error code)\W{1,4}"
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
        r"(?:server|remote) ?disconnected|connectionreseterror|remoteprotocolerror|readerror|incomplete ?read",
        r"empty reply from server|premature close|(?:stream|response) ended (?:without a response|prematurely)",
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
    (Sign.ANSWERED, r"lock (?:wait |request )?time-?out"),  # The database undid the statement.
    (
        Sign.TIMEOUT,  # Never the bare word: "timeout must be positive" is an ordinary error.
        r"timed[ -]out|deadline[ _]?exceeded|e(?:socket)?timedout|\w*timeout(?:error|exception)",
        r"time-?out (?:of \S+ ?\w* |\d+ ?m?s )?(?:was |has )?(?:exceeded|expired|reached)",
        r"timeout (?:after|while|waiting|awaiting|reading)",
        r"(?:request|read|socket|operation|i/o|due to(?: statement)?) time-?out(?! (?:must|should|is|cannot))",
    ),
    (
        Sign.UNSENT,
        r"econnrefused|connection ?refused\w*|actively refused|enotfound|eai_again|no such host|getaddrinfo",
        r"name or service not known|name resolution|(?:could not|failed to) (?:resolve|translate host)",
        r"connection (?:failed|failure|is bad)|error (?:-?\d+ )?connecting to|certificate verify failed",
    ),
    (Sign.LOST, r"fetch failed|failed to fetch$|(?<=\": )(?:unexpected )?eof"),  # Node's and Go's words for any break.
)
# A quoted name, such as a column's, says nothing about what happened.
_QUOTED_NAME = r"""\b(?:column|field|table|key|property|argument|parameter) (["'`]).{0,80}?\1"""


def sign_in(text: str) -> Sign | None:
    """What the wording of an error says, in any library or language."""
    if len(text) > 2 * SEARCHED:
        text = f"{text[:SEARCHED]}\n{text[-SEARCHED:]}"
    text = re.sub(_QUOTED_NAME, "", text.lower())
    return next((sign for sign, *phrases in _WORDING if re.search(rf"\b(?:{'|'.join(phrases)})\b", text)), None)


def doubt_in(text: str, rpc_code: object = None) -> Reason | None:
    """Why an error's text, or its JSON-RPC code, leaves open whether the work was done, if it does."""
    return Reason.TOOL_TIMEOUT if rpc_code in RPC_TIMEOUTS else DOUBTS.get(sign_in(text))
