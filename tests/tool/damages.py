"""Ways to damage a store's file. Each changes `data` and says what it did."""

import struct
from random import Random

from lmdb_file import COMMIT_AT, META_BYTES, NODE_HEADER, PAGE_HEADER, LmdbFile


def flip(data, random, begin, end):
    offset, bit = random.randrange(begin, end), random.randrange(8)
    data[offset] ^= 1 << bit
    return f"bit {bit} of byte {offset}"


def flip_in_page(data, file, random, pages):
    """Favours what LMDB itself follows, which is a small part of a page."""
    page = random.choice(pages)
    base, node = page.number * file.page_size, random.choice(page.nodes)
    places = [
        (base, base + PAGE_HEADER),
        (base + PAGE_HEADER, base + PAGE_HEADER + 2 * len(page.nodes)),
        (node.start, node.start + NODE_HEADER),
        (node.start, node.end),
    ]
    where = flip(data, random, *random.choice(places))
    return f"{where}, in {page.kind} {page.number} of {page.tree}"


def any_bits(data, file, random):
    return ", ".join(flip(data, random, 0, len(data)) for _ in range(random.choice([1, 1, 4, 16])))


def meta_bit(data, file, random):
    base = random.choice([file.meta, file.meta, file.page_size - file.meta])
    return flip(data, random, base, base + META_BYTES)


def branch_bit(data, file, random):
    return flip_in_page(data, file, random, [p for p in file.pages if p.kind == "branch"])


def leaf_bit(data, file, random):
    leaves = [p for p in file.pages if p.kind == "leaf" and p.tree != "free"]
    return flip_in_page(data, file, random, leaves)


def free_list_bit(data, file, random):
    return flip_in_page(data, file, random, [p for p in file.pages if p.tree == "free"])


def large_header_bit(data, file, random):
    base = random.choice(file.large) * file.page_size
    return flip(data, random, base, base + PAGE_HEADER + 8)


def pick_page(data, file, random, in_a_tree):
    count = len(data) // file.page_size
    number = random.choice(file.pages).number if in_a_tree else random.randrange(count)
    return number, slice(number * file.page_size, (number + 1) * file.page_size)


def zeroed_page(data, file, random):
    number, page = pick_page(data, file, random, random.random() < 0.5)
    data[page] = bytes(file.page_size)
    return f"page {number}"


def swapped_pages(data, file, random):
    first, one = pick_page(data, file, random, random.random() < 0.75)
    second, other = pick_page(data, file, random, random.random() < 0.25)
    data[one], data[other] = data[other], data[one]
    return f"pages {first} and {second}"


def truncation(data, file, random):
    size = random.choice([random.randrange(len(data)), len(data) - random.randrange(1, 40000)])
    size -= size % random.choice([1, file.page_size])
    del data[size:]
    return f"to {size} bytes"


def commit_number_bit(data: bytearray, file: LmdbFile, random: Random) -> str:
    base = random.choice([0, file.page_size]) + COMMIT_AT
    return flip(data, random, base, base + 1)


def page_count_bit(data: bytearray, file: LmdbFile, random: Random) -> str:
    base = random.choice(file.page_counts())
    return flip(data, random, base, base + random.choice([3, 8]))


def store_record_bit(data: bytearray, file: LmdbFile, random: Random) -> str:
    _, node = file.find("heads", b"store")
    return flip(data, random, node.value, node.end)


def link_to_old_page(data: bytearray, file: LmdbFile, random: Random) -> str:
    """What a flipped bit does once in a while, and no checksum notices."""
    link, number = random.choice(file.links_to_old_pages())
    struct.pack_into("=I", data, link, number)
    return f"page {number} at byte {link}"


def misplaced_hole(data: bytearray, file: LmdbFile, random: Random) -> str:
    number, page = pick_page(data, file, random, random.random() < 0.5)
    end = min(page.start + random.randint(2, 8) * file.page_size, len(data))
    data[page.start : end] = bytes(end - page.start)
    return f"from page {number} to byte {end}"


# In turn, so that a short campaign has them all. A prime number, so that each meets every trial.
DAMAGES = [
    any_bits,
    meta_bit,
    branch_bit,
    leaf_bit,
    zeroed_page,
    swapped_pages,
    free_list_bit,
    leaf_bit,
    truncation,
    any_bits,
    large_header_bit,
    swapped_pages,
    leaf_bit,
    commit_number_bit,
    store_record_bit,
    link_to_old_page,
    misplaced_hole,
    page_count_bit,
    free_list_bit,
]
