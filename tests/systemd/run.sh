#!/bin/sh
# Boots a Debian guest with a real systemd, under emulation and with no network, and runs guest.sh in it.
#   run.sh FOLDER PACKAGE.deb
# The guest's root is built once, as root, and kept in FOLDER; a run does not change it.
set -eu
folder=$1 package=$2 here=$(dirname "$0")

build_root() {
    echo "Building the guest's root in $folder"
    root=$folder/root
    rm -rf "$root"
    # shellcheck source=/dev/null
    mmdebstrap --quiet --variant=apt --include=systemd-sysv,udev,dbus,libpam-systemd,linux-image-cloud-amd64 \
        --include=gcc,libc6-dev,libbsd0,libuv1,libjansson4,libsqlite3-0,libmsgpack-dev,libinih-dev "$(. /etc/os-release && echo "$VERSION_CODENAME")" "$root"
    cat >"$root/etc/systemd/system/guest-test.service" <<'UNIT'
[Unit]
After=multi-user.target
SuccessAction=poweroff-force
FailureAction=poweroff-force
[Service]
WorkingDirectory=/srv
ExecStart=/bin/sh -c 'tar -xf /dev/vdb && exec sh guest.sh >/dev/ttyS1 2>&1'
UNIT
    cp "$root"/boot/vmlinuz-* "$folder/kernel"
    cp "$root"/boot/initrd.img-* "$folder/initrd"
    mke2fs -q -F -t ext4 -d "$root" "$folder/root.new" 2G
    rm -rf "$root"
    mv "$folder/root.new" "$folder/root.img"
}

mkdir -p "$folder"
[ -e "$folder/root.img" ] || build_root
cp "$package" "$folder/gpucommd.deb"
tar -cf "$folder/payload.tar" -C "$here" guest.sh
tar -rf "$folder/payload.tar" -C "$folder" gpucommd.deb

timeout --foreground 900 qemu-system-x86_64 -accel tcg -smp 2 -m 1536 -nic none -display none -no-reboot \
    -kernel "$folder/kernel" -initrd "$folder/initrd" \
    -append 'root=/dev/vda rw console=ttyS0 panic=-1 systemd.wants=guest-test.service' \
    -drive "file=$folder/root.img,format=raw,if=virtio,snapshot=on" \
    -drive "file=$folder/payload.tar,format=raw,if=virtio,readonly=on" \
    -serial "file:$folder/console.log" -serial stdio </dev/null | tee "$folder/test.log"
grep -q '^All passed' "$folder/test.log" || {
    echo "The guest's test failed. Its console is in $folder/console.log." >&2
    exit 1
}
