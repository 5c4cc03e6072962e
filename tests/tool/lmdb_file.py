"""Just enough of LMDB 0.9's file format, on a 64-bit machine, to aim damage at its parts."""

import struct
from dataclasses import dataclass, field

PAGE_HEADER = 16
NODE_HEADER = 8
META_BYTES = 152
VERSION_AT, PAGE_SIZE_AT, FREE_ROOT_AT, MAIN_ROOT_AT, COMMIT_AT = 20, 40, 80, 128, 144
TREE_COUNTS_AT, TREE_ROOT_AT = 8, 40
NO_PAGE = 2**64 - 1
NODE_FLAGS_AT = 4
BRANCH, LEAF = 1, 2  # a page's flags
LARGE, DUPLICATES = 1, 4  # a node's


@dataclass
class Node:
    start: int  # all three are offsets in the file
    value: int
    end: int
    key: bytes


@dataclass
class Page:
    number: int
    kind: str  # "branch" or "leaf"
    tree: str  # "free", "main" or a table's name
    nodes: list[Node] = field(default_factory=list)


class LmdbFile:
    """The pages that the newest commit uses."""

    def __init__(self, data):
        self.data = data
        self.page_size = self.number("I", PAGE_SIZE_AT)
        self.meta = max(0, self.page_size, key=lambda at: self.number("Q", at + COMMIT_AT))
        self.pages = []
        self.large = []  # the first page of each large value
        self.walk(self.number("Q", self.meta + FREE_ROOT_AT), "free")
        self.walk(self.number("Q", self.meta + MAIN_ROOT_AT), "main")

    def number(self, kind, offset):
        return struct.unpack_from(f"={kind}", self.data, offset)[0]

    def walk(self, number, tree):
        if number == NO_PAGE:
            return
        base = number * self.page_size
        is_branch = self.number("H", base + 10) == BRANCH
        page = Page(number, "branch" if is_branch else "leaf", tree)
        self.pages.append(page)
        for pointer in range(PAGE_HEADER, self.number("H", base + 12), 2):
            start = base + self.number("H", base + pointer)
            size, flags, key_size = struct.unpack_from("=IHH", self.data, start)
            value = start + NODE_HEADER + key_size
            key = bytes(self.data[start + NODE_HEADER : value])
            if is_branch:
                self.walk(size, tree)
                size = 0
            elif tree == "main":
                self.walk(self.number("Q", value + TREE_ROOT_AT), key.decode())
            elif flags == LARGE:
                self.large.append(self.number("Q", value))
                size = 8
            page.nodes.append(Node(start, value, value + size, key))

    def find(self, tree, prefix):
        """The first leaf, and its node, with a key that begins so."""
        leaves = [page for page in self.pages if (page.tree, page.kind) == (tree, "leaf")]
        return next((p, n) for p in leaves for n in p.nodes if n.key.startswith(prefix))

    def page_counts(self) -> list[int]:
        """The offsets of every tree's counts of branches, leaves and pages of large values."""
        trees = [self.meta + root - TREE_ROOT_AT for root in (FREE_ROOT_AT, MAIN_ROOT_AT)]
        trees += [node.value for page in self.pages if page.tree == "main" for node in page.nodes]
        return [tree + TREE_COUNTS_AT + 8 * i for tree in trees for i in range(3)]

    def first_key(self, number: int) -> bytes | None:
        """Of what looks like a leaf, whether it is in use or not."""
        base = number * self.page_size
        if (self.number("Q", base), self.number("H", base + 10)) != (number, LEAF):
            return None
        start = base + self.number("H", base + PAGE_HEADER) + NODE_HEADER
        return bytes(self.data[start : start + self.number("H", start - 2)])

    def links_to_old_pages(self) -> list[tuple[int, int]]:
        """Each is the offset of a link to a leaf, and a free page that is an old copy of that."""
        links = [self.meta + MAIN_ROOT_AT]
        for page in self.pages:
            if page.kind == "branch":
                links += [node.start for node in page.nodes]
            elif page.tree == "main":
                links += [node.value + TREE_ROOT_AT for node in page.nodes]
        free = set(range(len(self.data) // self.page_size)) - {page.number for page in self.pages}
        keys = {number: key for number in sorted(free) if (key := self.first_key(number))}
        return [
            (link, number)
            for link in links
            for number, key in keys.items()
            if key == self.first_key(self.number("I", link))
        ]
