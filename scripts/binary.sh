# For the scripts that handle a static binary of either architecture. Source it from the top of the checkout.

# Sets `arch` as uname names it, `platform` as an image names it, `version`, and `bootapply`, which is the command line
# that runs the binary on this machine.
inspect_binary() {
  # The ELF header's machine field.
  case $(od -An -tx1 -j18 -N2 "$1" | tr -d ' ') in
    3e00) arch=x86_64 platform=linux/amd64 ;;
    b700) arch=aarch64 platform=linux/arm64 ;;
    *)
      echo "$1 is a binary for neither x86_64 nor aarch64" >&2
      exit 2
      ;;
  esac
  bootapply=("$1")
  if [ "$arch" != "$(uname -m)" ]; then
    scripts/install-packages qemu-user
    bootapply=("qemu-$arch" "$1")
  fi
  version=$("${bootapply[@]}" --version | cut -d' ' -f2)
}
