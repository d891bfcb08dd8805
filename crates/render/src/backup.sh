#!/bin/sh
# Uploads the snapshot, and then deletes all but the newest. All settings are in the environment.
set -eu
cd /backup
name=$(date -u +%Y%m%dT%H%M%SZ)-$LIFE.snapshot

mkdir authorities
printf '%s' "$AUTHORITIES" >authorities/own.pem
export SSL_CERT_DIR=/etc/ssl/certs:/backup/authorities

if [ -n "$RECIPIENTS" ]; then
  command -v age || apk add --no-cache age
  name=$name.age
  printf '%s\n' "$RECIPIENTS" | age --recipients-file - --output "$name" snapshot
else
  mv snapshot "$name"
fi

rclone copyto "$name" "s3:$FOLDER/$name"
rclone lsf --files-only "s3:$FOLDER" >listed
grep -E "^[0-9]{8}T[0-9]{6}Z-$LIFE\.snapshot(\.age)?\$" listed | sort -r | sed "1,${KEEP}d" | while read -r old; do
  rclone deletefile "s3:$FOLDER/$old"
done
