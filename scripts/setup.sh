# Sourced by the other scripts: installs what is missing and builds. All of its output goes to standard error.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
tools=${XDG_CACHE_HOME:-$HOME/.cache}/megaloom-tools
python_folder=$tools/python
build_packages=(g++ cmake ninja-build ccache libboost-context-dev libcli11-dev libeigen3-dev libfmt-dev
                libmd-dev libsqlite3-dev libzstd-dev nlohmann-json3-dev libgtest-dev libgmock-dev librapidcheck-dev)
gui_packages=(qt6-base-dev qt6-svg-dev libgl-dev fonts-dejavu-core)
! grep -qs jammy /etc/os-release || gui_packages=(qt6-base-dev libqt6svg6-dev qt6-qpa-plugins libgl-dev fonts-dejavu-core)

lack() {
  echo "megaloom: $*" >&2
  exit 6
}

install_packages() {
  if ! command -v dpkg-query >/dev/null; then
    [[ -f $root/build/build.ninja ]] || echo "megaloom: not Debian or Ubuntu; assuming the equivalents of: $*" >&2
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || as_root=(sudo)
  echo "megaloom: installing ${missing[*]}" >&2
  "${as_root[@]}" apt-get update -qq >&2 || true
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}" >&2 ||
    lack "cannot install packages; as root, run: apt-get install ${missing[*]}"
}

# What the package depends on, but for NVIDIA's wheels: a checkout uses the toolkit.
package_requirements() {
  sed -n '/^dependencies = \[/,/^\]/s/^  "\(.*\)",$/\1/p' "$root/pyproject.toml" | grep -v ^nvidia
}

# make_python FOLDER DESCRIPTION REQUIREMENTS. Makes a Python apart from the user's own.
make_python() {
  [[ $(cat "$1/requirements.txt" 2>/dev/null) != "$3" ]] || return 0
  install_packages python3-venv
  echo "megaloom: installing $2 in $1" >&2
  [[ -x $1/bin/pip ]] || python3 -m venv --clear "$1" >&2 || lack "python3 cannot make a venv"
  echo "$3" >"$1/wanted.txt"
  "$1/bin/pip" install --quiet --no-cache-dir --no-compile --requirement "$1/wanted.txt" >&2 ||
    lack "pip could not install $1/wanted.txt, which needs Python 3.10 or newer"
  mv "$1/wanted.txt" "$1/requirements.txt"
}

# That of the tests and the linters.
install_python() {
  make_python "$python_folder" "PyTorch and the other Python packages, about 6 GB," \
    "$(cat "$root/scripts/requirements.txt" && package_requirements)"
}

# Prints the root of a CUDA toolkit that has NVRTC and CUPTI.
find_toolkit() {
  local nvcc candidate
  nvcc=$(readlink -f "$(command -v nvcc)" 2>/dev/null) || true
  for candidate in "${CUDA_HOME:-}" "${nvcc%/bin/nvcc}" /usr/local/cuda /usr "${CONDA_PREFIX:-}" "$tools/cuda"; do
    [[ -n $candidate ]] || continue
    if [[ -n $(ls "$candidate"/{.,targets/*}/include/nvrtc.h 2>/dev/null) &&
          -n $(ls "$candidate"/{.,targets/*,extras/CUPTI}/include/cupti_pmsampling.h 2>/dev/null) ]]; then
      echo "$candidate"
      return
    fi
  done
  return 1
}

install_toolkit() {
  local manager
  manager=$(type -P micromamba || type -P mamba || type -P conda) ||
    lack "no CUDA toolkit with NVRTC and CUPTI was found; install CUDA 12.8 or newer and set CUDA_HOME," \
         "or install micromamba and run this again"
  echo "megaloom: installing a CUDA toolkit in $tools/cuda" >&2
  "$manager" create -q -y -p "$tools/cuda" --override-channels -c conda-forge cuda-version=12.9 \
    cuda-nvrtc-dev cuda-cupti-dev cuda-nvtx-dev cuda-cudart-dev cuda-crt-dev_linux-64 libcublas >&2 || lack "$manager could not install CUDA"
}

# build PRESET TARGET.
build() {
  local folder=$root/build toolkit
  [[ $1 == default ]] || folder+=-$1
  install_packages "${build_packages[@]}"
  if [[ ! -f $folder/build.ninja ]]; then
    toolkit=$(find_toolkit) || { install_toolkit; toolkit=$tools/cuda; }
    (cd "$root" && cmake --preset "$1" -DCUDAToolkit_ROOT="$toolkit" -DMEGALOOM_WARNINGS_AS_ERRORS="${CI:-OFF}") >&2
  fi
  if [[ $2 == all || $2 == megaloom-gui ]]; then
    install_packages "${gui_packages[@]}"
    grep -q '^MEGALOOM_GUI:BOOL=ON' "$folder/CMakeCache.txt" || cmake -S "$root" -B "$folder" -DMEGALOOM_GUI=ON >&2
  fi
  cmake --build "$folder" --target "$2" --parallel "$(nproc)" | sed -u '/^ninja: no work\|Re-checking globbed/d' >&2
}
