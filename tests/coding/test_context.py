import json
import os
import subprocess
import sys

import pytest

from pointsman.coding.context import find_context, find_standards
from pointsman.core.errors import InputError

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs links and pipes")

SHOP = {
    "shop/cart.py": "from shop.money import round_half_even\n\nclass Cart:\n    def total(self):\n"
    "        return round_half_even(self.sum) + round_half_even(self.tax)\n",
    "shop/money.py": "def round_half_even(amount):\n    return amount\n",
    "shop/auth/login.py": "def sign_in(user, password):\n    raise Denied('the account is locked for now')\n",
    "shop/auth/limits.py": "# Now locked: for each account, the tally is kept.\nTRIES = 3\n",
    "shop/mail.py": "# 发送欢迎邮件\ndef send(to):\n    pass\n",
    "shop/report.py": "# Отчёт за месяц\ndef monthly():\n    pass\n",
    "web/UploadDialog.tsx": "export function UploadDialog() {\n  return retryFailedChunks()\n}\n",
    "web/net.ts": "export const retryFailedChunks = () => 1\n",
    "tests/test_cart.py": "from shop.cart import Cart\n\ndef test_cart_total():\n    assert Cart().total() == 0\n",
    "docs/cart.md": "# The cart\nA cart has a total.\n",
    "README.md": "# Shop\n",
    "docs/README.md": "# Pages\n",
    "pyproject.toml": 'dependencies = ["httpx"]\n',
}


def write(root, files):
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(text if isinstance(text, bytes) else text.encode())
    return root


@pytest.fixture
def shop(tmp_path):
    return write(tmp_path / "shop", SHOP)


@pytest.mark.parametrize(
    ("request_text", "best"),
    [
        ("the cart total is wrong", "shop/cart.py"),
        ("login", "shop/auth/login.py"),
        ("round_half_even is off by one", "shop/money.py"),
        ("`retryFailedChunks` never stops", "web/net.ts"),
        ("uploading dialogs", "web/UploadDialog.tsx"),
        ('I get "the account is locked for now"', "shop/auth/login.py"),
        ("explain the cart total in the README", "README.md"),
        ("the cart total: see docs\\README.md", "docs/README.md"),
        ("cart total is wrong in @./tests/test_cart.py:4", "tests/test_cart.py"),
        ("fix the flaky cart test", "tests/test_cart.py"),
        ("bump httpx", "pyproject.toml"),
        ("update the docs on the cart total", "docs/cart.md"),
        ("修复登录失败的问题", "shop/auth/login.py"),
        ("ログインできない", "shop/auth/login.py"),
        ("장바구니가 비어 있습니다", "shop/cart.py"),
        ("欢迎语不对", "shop/mail.py"),
        ("请修改ｒｏｕｎｄ_ｈａｌｆ_ｅｖｅｎ函数", "shop/money.py"),
        ("отчёт пустой", "shop/report.py"),
    ],
)
def test_the_file_that_a_request_is_about_comes_first(shop, request_text, best):
    assert find_context(request_text, root=shop)[0] == best


@pytest.mark.parametrize(
    "trace",
    [
        'Traceback:\n  File "/srv/app/lib/about.py", line 3, in a\n  File "/srv/app/lib/under.py", line 9, in b\n',
        'Traceback:\n  File "C:\\app\\lib\\about.py", line 3, in a\n  File "C:\\app\\lib\\under.py", line 9, in b\n',
        "TypeError\n    at b (/srv/app/lib/under.py:9:1)\n    at a (/srv/app/lib/about.py:3:1)\n",
    ],
)
def test_the_innermost_frame_of_a_trace_leads(tmp_path, trace):
    write(tmp_path, dict.fromkeys(["lib/about.py", "lib/under.py", "other/under.py"], "x = 1\n"))
    # Neither name is a search word, so only the trace can order them.
    assert find_context("It crashes\n" + trace, root=tmp_path) == ["lib/under.py", "lib/about.py"]


@pytest.mark.parametrize(
    ("extension", "definition"),
    [
        ("go", "func (s *Store) flushAll() error {\n}"),
        ("rs", "pub(crate) async fn flushAll() {\n}"),
        ("java", "  public static List<Row> flushAll(int n) throws IOException {\n}"),
        ("c", "static int *flushAll(void)\n{\n}"),
        ("ts", "  async flushAll(n: number): Promise<void> {\n}"),
        ("rb", "def flushAll\nend"),
    ],
)
def test_a_definition_outranks_a_use_in_any_language(tmp_path, extension, definition):
    write(tmp_path, {f"a.{extension}": "x = flushAll();\n", f"z.{extension}": definition})
    assert find_context("flushAll hangs", root=tmp_path) == [f"z.{extension}", f"a.{extension}"]


@pytest.mark.parametrize("path", ["app/[id]/page.tsx", "my notes/plan b.md", "文档/说明.md", "logo.png", "Dockerfile"])
def test_a_named_file_is_found_however_it_is_spelled(shop, path):
    write(shop, {path: "x", "app/page.tsx": "x"})
    assert find_context(f"the cart total in {path} is wrong", root=shop)[0] == path


def test_ignored_copied_and_binary_files_are_not_offered(shop):
    text = "def frobnicate(): pass\n"
    write(shop, {".gitignore": "out/\n", "shop/.gitignore": "local.py\n", "out/a.py": text, "shop/local.py": text})
    write(shop, {"node_modules/a/frobnicate.js": text, "a.dump": b"\0" + text.encode(), "b.js": text.strip() * 999})
    write(shop, {".env": "frobnicate=secret", "vendor/frobnicate.go": text, "c.go": "// @generated\n" + text})
    write(shop, {"latin.py": b"# caf\xe9\n" + text.encode()})
    assert find_context("frobnicate", root=shop) == ["latin.py"]
    assert "out/a.py" not in find_context("fix out/a.py", root=shop)


@posix_only
def test_links_pipes_and_huge_files_do_no_harm(shop, tmp_path):
    write(tmp_path, {"secret.py": "frobnicate = 1\n", "shop/huge.py": "frobnicate = 1\n" + "pass\n" * 200_000})
    os.truncate(shop / "huge.py", 5_000_000_000)
    (shop / "link.py").symlink_to(tmp_path / "secret.py")
    os.mkfifo(shop / "pipe.py")
    assert find_context("frobnicate", root=shop) == ["huge.py"]


@pytest.mark.parametrize(
    "text", ["", " \n", "the of and ", "zebra ", "\ud83d", "`", "a-", "x", "q/", "q.", "Q"], ids=ascii
)
def test_a_request_that_matches_nothing_finds_nothing_however_long(shop, text):
    assert find_context(text, root=shop) == find_context(text * 100_000, root=shop) == []
    assert find_standards(text * 100_000, root=shop) == []


def test_limit_deadline_and_root(tmp_path):
    assert find_context("cart", root=tmp_path) == []
    write(tmp_path, {f"m{number}.py": "cart = 1\n" for number in range(60)})
    assert [len(find_context("cart", root=tmp_path, limit=limit)) for limit in (0, 5, 50, 99)] == [0, 5, 50, 60]
    assert find_context("cart", root=str(tmp_path), deadline=60) == find_context("cart", root=tmp_path)
    assert find_context("cart", root=tmp_path, deadline=-1) == []
    with pytest.raises(InputError, match="limit is -1"):
        find_context("cart", root=tmp_path, limit=-1)
    with pytest.raises(InputError, match="not a folder"):
        find_context("cart", root=tmp_path / "missing")


def test_an_edit_shows_in_the_next_search(shop):
    assert find_context("zebra", root=shop) == []
    write(shop, {"shop/money.py": "zebra = 1\n"})
    assert find_context("zebra", root=shop) == ["shop/money.py"]


def test_every_process_gives_the_same_list_and_writes_nothing(shop):
    before = sorted(shop.rglob("*"))
    script = "import json, pointsman.coding as c; print(json.dumps(c.find_context('cart account total', root='.')))"
    for seed in "12":
        environment = os.environ | {"PYTHONHASHSEED": seed}
        printed = subprocess.check_output([sys.executable, "-c", script], cwd=shop, env=environment)
        assert json.loads(printed) == find_context("cart account total", root=shop)
    assert sorted(shop.rglob("*")) == before


def test_instructions_apply_from_the_root_down_to_each_path(shop):
    write(shop, dict.fromkeys(["AGENTS.md", "shop/CLAUDE.md", "shop/auth/AGENTS.md", "web/AGENTS.md"], "rules"))
    write(shop.parent, {"AGENTS.md": "another project's"})
    assert find_standards("tidy up", root=shop, paths=["../x.py"]) == ["AGENTS.md"]
    assert find_standards("add web/new.ts", root=shop) == ["AGENTS.md", "web/AGENTS.md"]
    assert find_standards("tidy up", root=shop, paths=["shop/auth/login.py"]) == [
        "AGENTS.md",
        "shop/CLAUDE.md",
        "shop/auth/AGENTS.md",
    ]


@posix_only
def test_a_linked_standard_counts_once_and_never_leaves_the_root(shop):
    write(shop.parent, {"shop/AGENTS.md": "rules", "secret": "key"})
    (shop / "CLAUDE.md").symlink_to("AGENTS.md")
    (shop / "web/AGENTS.md").symlink_to("../../secret")
    assert find_standards("edit web/net.ts", root=shop) == ["AGENTS.md"]


@pytest.mark.parametrize(
    ("request_text", "pages"),
    [
        ("rename a variable", ["code-quality"]),
        ("add tests for the cart", ["code-quality", "test-coverage"]),
        ("check the password at login", ["code-quality", "security-patterns"]),
        ("update the README", ["documentation", "code-quality"]),
        ("split this React component", ["code-quality", "react-patterns"]),
    ],
)
def test_library_pages_are_chosen_by_subject(shop, request_text, pages):
    standards = ["code-quality", "test-coverage", "security-patterns", "documentation", "navigation"]
    write(shop, {f".opencode/context/core/standards/{name}.md": "" for name in standards})
    write(shop, {".opencode/context/ui/react-patterns.md": "", ".gitignore": ".opencode/\n"})
    assert [path.rpartition("/")[2][:-3] for path in find_standards(request_text, root=shop)] == pages
