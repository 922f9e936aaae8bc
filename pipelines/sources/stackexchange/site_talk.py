"""Detects messages that are about the site itself and not the question's subject."""

import re

from pipelines.sources.regex_prefilter import compile_prefiltered_search

# Comments that the site generates when a user reviews a post or votes to close it. The text is localized, so most
# are matched by link: a review queue, a chat room, or a few words and a duplicate question.
_NOTICE = re.compile(
    r"\]\((?:https?://[\w.]+)?/review/|\]\((?:https?:)?//chat\.[\w.]+/rooms/"
    r"|^[^\[\n]{1,60}\[.{1,300}?\]\((?:https?:)?//(?:\w+\.)*(?:stack\w+|serverfault|superuser|askubuntu|mathoverflow)"
    r"\.\w+/q(?:uestions)?/\d+[^\s()]*\)(?:\W*$|.*\[edit\])"
    r"|^(?:possible duplicate of|i['’]m voting to close this|comments are not for extended discussion"
    r"|this does not (?:provide an answer to|really answer) the question\.|while this link may answer the question)",
    re.IGNORECASE,
)
_POST = r"(?:question|answer|post|comment|title)s?"
_EDIT_VERB = (
    r"(?:updat|add|includ|expand|chang|revis|amend|fix|correct|clarif|improv|re-?word|rephras|delet|remov|mov|migrat"
    r"|merg|split|narrow|incorporat|flag|accept|mark|select|reopen|post|put|turn|convert|mak|creat|open|elaborat|develop)"
    r"(?:e|es|ed|ing|s|y|ied|ying)?"
)
_TOPICS = (
    # Votes.
    r"(?:up|down|close|re-?open)[ -]?vot\w+|vot\w+ (?:to (?:close|delete|re-?open|leave)|up|down)|bounty",
    r"(?:enough|more|much|low) rep(?:utation)?|(?:the|as|is|be) accepted\W*$|accepted answer|check ?mark",
    # Edits and tags.
    r"edit(?:s|ed|ing)?(?! (?:the|your|a|this|that) (?:\S+ )?(?:file|config\w*|line|code|script))|re-?tag\w*",
    r"(?:(?:the|a|this|that) (?:\S+ )?|['\"”] )tags?(?=\W*$|\W+(?:but|to|for|is|and|because)\b)",
    rf"{_EDIT_VERB} (?:[\w'’]+,? ){{0,6}}?(?:the|your|you['’]re|my|this|an?|own|separate|new|another) (?:\w+ )?{_POST}",
    # Closing.
    r"(?:off|on)[ -]topic|opinion[ -]based|(?:too|little|bit|very) broad|duplicate (?:of|question)|(?:a|as) dup\w*",
    rf"clos(?:e|ed|ing) (?:this|it as|as|(?:the|your|my) {_POST})|(?:be|get|being|was|got) closed|link[ -]only",
    r"re-?ask\w*|(?:better|more) (?:asked|suited|appropriate|luck) (?:on|at|in|for|over)|belongs on|cross[ -]?post\w*",
    # The site and its conventions.
    r"welcome,? (?:@\S+ )?to|(?:this|our) (?:site|community|forum|stack)|stack ?exchange(?!\.com)|(?-i:SE)",
    r"help cent(?:er|re)|how to ask|moderators?|meta (?:post|site|discussion)|(?:on|to|in) (?:meta|chat)",
    # References to posts.
    r"(?:this|your|the) question (?:is|was|would|should|seems|might|may|belongs|needs|has|itself|as)|in the title",
    r"this (?:answer|post) (?:is(?! (?:very |really )?(?:great|good|help|use))|would|should|seems|needs|does|could)",
    rf"(?:as|be|not|isn['’]t|than) (?:really )?an? (?:\w+ )?(?:answer|comment)|(?:separate|its own) {_POST}",
    r"(?:not|n['’]t) (?:\w+ )?(?:answer|address) (?:the|my|your) (?:\w+ )?question",
    rf"(?:my|other|first|above|previous|['’]s) answers?|the \W?duplicate|{_POST} (?:above|below)",
)
# Matches English remarks on votes, edits, tags, closing, site conventions and other answers.
is_site_talk = compile_prefiltered_search(
    rf"(?i)\b(?:{'|'.join(_TOPICS)})\b|(?:^|[.!,] |\()[+-]1\b|(?<!\w)\+1\W*$|\w\.stackexchange\.com/?(?![\w/])"
)
_OTHER_ANSWERS = re.compile(
    r"\W*as (?:\w+ )?above\b|.{0,50}\b(?:(?:above|previous|other|accepted) (?:answer|comment)s?|answers? above)\b",
    re.IGNORECASE,
)


def is_notice(markdown: str) -> bool:
    return bool(_NOTICE.search(markdown))


def refers_to_another_answer(text: str) -> bool:
    return bool(_OTHER_ANSWERS.match(text))
