"""Shell functions for single files and the stored copies of them."""

from __future__ import annotations

from .._linux.script import ShellFunction

DESCRIBE_FILE = ShellFunction(r"""
    describe_file() {
      if [ -f "$1" ]; then
        sha256sum <"$1"
        stat -L -c '%a %u:%g' "$1"
      elif [ -e "$1" ]; then
        echo other
      fi
    }""")

READ_IF_LINK = ShellFunction(r"""
    read_if_link() {
      [ ! -L "$1" ] || readlink "$1"
    }""")

LIST_COPIES = ShellFunction(r"""
    list_copies() {
      [ ! -d "$1" ] || ls "$1"
    }""")

_REQUIRE_CHECKSUM = ShellFunction(r"""
    require_checksum() {
      [ "$(sha256sum <"$1")" = "$2  -" ] || { echo wrong checksum; return 1; }
    }""")

KEEP_COPY = ShellFunction(
    r"""
    keep_copy() (
      file=$1 copy=$2 sha256=$3
      [ ! -e "$copy" ] || exit 0
      cp "$file" "$copy.new"
      require_checksum "$copy.new" "$sha256"
      mv "$copy.new" "$copy"
    )""",
    _REQUIRE_CHECKSUM,
)

STORE_COPIES = ShellFunction(r"""
    store_copies() {
      mv -f "$1"/* "$2/"
    }""")

COPY_OUT = ShellFunction(
    r"""
    copy_out() (
      copy=$1 file=$2 sha256=$3 owner=$4 mode=$5
      rm -f "$file"
      (umask 077; set -C; cat "$copy" >"$file")
      require_checksum "$file" "$sha256"
      chown -h "$owner" "$file"
      chmod "$mode" "$file"
    )""",
    _REQUIRE_CHECKSUM,
)

MAKE_OWNED_FOLDERS = ShellFunction(r"""
    make_owned_folders() (
      owner=$1
      shift
      for folder; do
        [ -d "$folder" ] || { mkdir "$folder"; chown "$owner" "$folder"; }
      done
    )""")

# Python imports from where a linked script really is, so scripts are copied.
FILL_MIRROR = ShellFunction(r"""
    fill_mirror() (
      real=$1 mirror=$2
      cp -nPp "$real"/*.py "$mirror" 2>/dev/null || :
      ln -s "$real"/* "$real"/.[!.]* "$mirror" 2>/dev/null || :
      rm -f "$mirror/__pycache__" "$mirror/*" "$mirror/.[!.]*"
      chown --reference="$real/" "$mirror"
      chmod --reference="$real/" "$mirror"
    )""")

CLEAR_DRAFTS = ShellFunction(r"""
    clear_drafts() (
      records=$1 copies=$2
      shift 2
      rm -rf "$records"/*.new "$copies"/*.new "$@" 2>/dev/null || :
    )""")

DROP_COPIES = ShellFunction(r"""
    drop_copies() (
      copies=$1 needed=$2
      for copy in "$copies"/*; do
        case " $needed " in
          *" ${copy##*/} "*) ;;
          *) rm -f "$copy" ;;
        esac
      done
    )""")
