"""A loopback server that emulates the endpoints of Reddit's API that the fetcher uses."""

import json
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit


def make_listing(nodes, after=None):
    return {"kind": "Listing", "data": {"children": nodes, "after": after, "before": None}}


class FakeReddit(HTTPServer):
    """Like Reddit, it limits the width and depth of a comment tree, and replaces the rest with stubs."""

    max_width = 2
    max_depth = 3

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.clear()

    def clear(self):
        self.posts, self.comments, self.replies = {}, {}, defaultdict(list)
        self.requests = []  # (path, headers)
        self.queued_errors = defaultdict(list)  # {path: (status, body, headers) responses to return first}

    def add_post(self, post_id, title="What did you cook today?", subreddit="cooking"):
        self.posts[post_id] = {
            "id": post_id,
            "name": f"t3_{post_id}",
            "subreddit": subreddit,
            "title": title,
            "selftext": "",
            "author": "asker",
            "created_utc": 1.4e9,
            "score": 3,
            "over_18": False,
            "num_comments": 0,
            "saved": True,
        }

    def add_comment(self, comment_id, parent, body="Soup."):
        post_id = parent if parent in self.posts else self.comments[parent]["link_id"][3:]
        self.posts[post_id]["num_comments"] += 1
        self.replies[parent].append(comment_id)
        self.comments[comment_id] = {
            "id": comment_id,
            "link_id": f"t3_{post_id}",
            "parent_id": self._get_full_name(parent),
            "body": body,
            "author": f"cook_{comment_id}",
            "created_utc": 1.4e9,
            "score": 2,
            "subreddit": "cooking",
        }

    def build_response(self, path, query):
        if self.queued_errors[path]:
            return self.queued_errors[path].pop(0)
        match path.split("/"):
            case ["api", "v1", "access_token"]:
                body = {"access_token": "token-value", "expires_in": 3600, "scope": "*", "token_type": "bearer"}
            case ["r", subreddit, _]:
                body = self._build_post_page(subreddit, query.get("after"))
            case ["comments", post_id]:
                body = [
                    make_listing([{"kind": "t3", "data": self.posts[post_id]}]),
                    make_listing(self._build_forest(post_id, 1)),
                ]
            case ["comments", post_id, "_", comment_id]:
                body = [
                    make_listing([{"kind": "t3", "data": self.posts[post_id]}]),
                    make_listing([self._build_tree(comment_id, 1)]),
                ]
            case ["api", "morechildren"]:
                body = {
                    "json": {"errors": [], "data": {"things": self._build_flat_nodes(query["children"].split(","))}}
                }
        return 200, body, {}

    def _build_post_page(self, subreddit, after):
        posts = [post for post in self.posts.values() if post["subreddit"] == subreddit]
        start = [post["name"] for post in posts].index(after) + 1 if after else 0
        page = posts[start : start + self.max_width]
        has_next_page = start + self.max_width < len(posts)
        return make_listing(
            [{"kind": "t3", "data": post} for post in page], page[-1]["name"] if has_next_page else None
        )

    def _build_forest(self, parent, depth):
        replies = self.replies[parent]
        if replies and depth > self.max_depth:
            return [self._build_stub(parent, [])]
        included_ids, omitted_ids = replies[: self.max_width], replies[self.max_width :]
        return [self._build_tree(reply, depth) for reply in included_ids] + (
            [self._build_stub(parent, omitted_ids)] if omitted_ids else []
        )

    def _build_tree(self, comment_id, depth):
        forest = self._build_forest(comment_id, depth + 1)
        return {"kind": "t1", "data": {**self.comments[comment_id], "replies": make_listing(forest) if forest else ""}}

    def _build_flat_nodes(self, ids):
        included_ids, omitted_ids = ids[: self.max_width], ids[self.max_width :]
        nodes = [{"kind": "t1", "data": {**self.comments[comment_id], "replies": ""}} for comment_id in included_ids]
        nodes += [self._build_stub(parent, self.replies[parent]) for parent in included_ids if self.replies[parent]]
        return nodes + (
            [self._build_stub(self.comments[omitted_ids[0]]["parent_id"][3:], omitted_ids)] if omitted_ids else []
        )

    def _build_stub(self, parent, children):
        return {"kind": "more", "data": {"parent_id": self._get_full_name(parent), "children": children}}

    def _get_full_name(self, item_id):
        return f"t3_{item_id}" if item_id in self.posts else f"t1_{item_id}"


class _Handler(BaseHTTPRequestHandler):
    def _handle_request(self):
        url = urlsplit(self.path)
        form = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        path = url.path.strip("/")
        self.server.requests.append((path, self.headers))
        status, body, headers = self.server.build_response(path, dict(parse_qsl(f"{url.query}&{form}")))
        payload = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(payload)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(payload)

    do_GET = do_POST = _handle_request  # noqa: N815

    def log_message(self, *_):
        pass
