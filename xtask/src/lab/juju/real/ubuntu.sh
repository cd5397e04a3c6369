#!/bin/bash
# Makes a lab machine pass for an Ubuntu server that Juju can provision. SSH, sudo and D-Bus are in /usr already.
#
# ubuntu.sh RELEASE PUBLIC_KEY
set -euo pipefail
umask 022

rm /etc/os-release
printf 'NAME="Ubuntu"\nID=ubuntu\nVERSION_ID="%s"\nVERSION_CODENAME=jammy\n' "$1" >/etc/os-release

cat >>/etc/passwd <<'END'
messagebus:x:100:100::/nonexistent:/usr/sbin/nologin
sshd:x:101:65534::/run/sshd:/usr/sbin/nologin
syslog:x:102:4::/nonexistent:/usr/sbin/nologin
ubuntu:x:1000:1000::/home/ubuntu:/bin/bash
END
printf '%s\n' adm:x:4: messagebus:x:100: syslog:x:102: ubuntu:x:1000: >>/etc/group
printf '%s:*:1::::::\n' root ubuntu >/etc/shadow
mkdir -p /etc/{default,pam.d,profile.d,ssh,apt/apt.conf.d} /home/ubuntu/.ssh
printf '%s required pam_permit.so\n' auth account session password >/etc/pam.d/other
printf '%s ALL=(ALL) NOPASSWD:ALL\n' root ubuntu >/etc/sudoers
echo 'Defaults secure_path="/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"' >>/etc/sudoers
chmod 440 /etc/sudoers
echo "$2" >/home/ubuntu/.ssh/authorized_keys
chown -R ubuntu: /home/ubuntu

# There are no packages to install, and nowhere to get them.
for program in apt-get apt-mark snap; do
    printf '#!/bin/sh\n' >"/usr/local/bin/$program"
    chmod +x "/usr/local/bin/$program"
done

# A controller before Juju 4 runs MongoDB from the snap juju-db.
if [ -e /mnt/bin/mongod ]; then
    mkdir -p /snap/bin /var/snap/juju-db/common/logs
    ln -s /mnt/bin/mongod /snap/bin/juju-db.mongod
    cat >/etc/systemd/system/juju-db.service <<'END'
[Service]
ExecStart=/mnt/bin/mongod --config /var/snap/juju-db/common/juju-db.config
END
    cat >>/usr/local/bin/snap <<'END'
case $1 in
services) echo "juju-db.daemon enabled $(systemctl is-active juju-db)" ;;
start) systemctl start juju-db && echo Started. ;;
restart) systemctl restart juju-db && echo Restarted. ;;
esac
END
fi

ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/ssh_host_ed25519_key
printf 'UsePAM yes\nSubsystem sftp /usr/lib/openssh/sftp-server\n' >/etc/ssh/sshd_config
cat >/etc/systemd/system/ssh.service <<'END'
[Service]
Type=notify
RuntimeDirectory=sshd
ExecStart=/usr/sbin/sshd -D
KillMode=process
END
systemctl add-wants multi-user.target ssh.service dbus.service
systemctl start dbus.service ssh.service
