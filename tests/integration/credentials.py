"""A NATS operator with an account and users, as `nsc` would make them. openssl does the Ed25519."""
import base64
import binascii
import json
import os
import subprocess

PKCS8 = bytes.fromhex("302e020100300506032b657004220420")  # what comes before an Ed25519 seed


def nkey(data):
    checksum = binascii.crc_hqx(data, 0).to_bytes(2, "little")
    return base64.b32encode(data + checksum).decode().rstrip("=")


def base64url(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


class Key:
    """`kind` is the letter that its public key begins with."""

    def __init__(self, folder, kind):
        seed, prefix = os.urandom(32), (ord(kind) - ord("A")) << 3
        self.file = folder / f"{seed[:4].hex()}.der"
        self.file.write_bytes(PKCS8 + seed)
        self.seed = nkey(((ord("S") - ord("A")) << 11 | prefix << 3).to_bytes(2, "big") + seed)
        public = self.openssl("pkey", "-inform", "DER", "-in", self.file, "-pubout",
                              "-outform", "DER")
        self.public = nkey(bytes([prefix]) + public[-32:])

    @staticmethod
    def openssl(*args):
        return subprocess.run(["openssl", *args], check=True, capture_output=True).stdout

    def issue(self, subject, **claims):
        """A JWT about another key."""
        parts = ({"typ": "JWT", "alg": "ed25519-nkey"},
                 {"iss": self.public, "sub": subject.public, "nats": {"version": 2, **claims}})
        text = ".".join(base64url(json.dumps(part).encode()) for part in parts)
        signed = self.file.with_suffix(".txt")
        signed.write_text(text)
        return text + "." + base64url(self.openssl(
            "pkeyutl", "-sign", "-rawin", "-keyform", "DER", "-inkey", self.file, "-in", signed))


def write_creds(folder, name, account):
    user = Key(folder, "U")
    jwt = account.issue(user, type="user", subs=-1, data=-1, payload=-1)
    path = folder / f"{name}.creds"
    path.write_text(f"-----BEGIN NATS USER JWT-----\n{jwt}\n------END NATS USER JWT------\n\n"
                    f"-----BEGIN USER NKEY SEED-----\n{user.seed}\n"
                    "------END USER NKEY SEED------\n")
    return path


def make_operator(folder):
    """The paths of a server's configuration, a user's .creds, and those of an unknown account's."""
    operator, system, account = Key(folder, "O"), Key(folder, "A"), Key(folder, "A")
    limits = dict.fromkeys(["subs", "data", "payload", "conn", "mem_storage", "disk_storage",
                            "streams", "consumer"], -1)
    config = folder / "nats.conf"
    config.write_text(json.dumps({
        "operator": operator.issue(operator, type="operator"), "system_account": system.public,
        "resolver": "MEMORY", "resolver_preload": {
            system.public: operator.issue(system, type="account"),
            account.public: operator.issue(account, type="account", limits=limits)}}, indent=1))
    return (config, write_creds(folder, "user", account),
            write_creds(folder, "stranger", Key(folder, "A")))
