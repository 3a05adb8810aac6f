"""Asks an OpenID Connect issuer who someone is."""

import base64
import hashlib
import os
from functools import cached_property
from typing import Any
from urllib.parse import quote

import httpx
import jwt

from dq_platform.model.acts import Actor
from dq_platform.model.errors import DqError
from dq_platform.model.serving import SignIn

# Never a shared secret and never `none`, whatever a token says of itself.
_ALGORITHMS = [f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)] + ["EdDSA"]
_CLOCK_SKEW, _SECONDS = 30, 10


class NotSignedIn(DqError):
    """The caller has no valid token."""


class Issuer:
    """An OpenID Connect issuer, which signs people in and vouches for tokens."""

    def __init__(self, settings: SignIn, returns_to: str) -> None:
        self._settings, self._returns_to = settings, returns_to

    @cached_property
    def _about(self) -> dict[str, Any]:
        address = self._settings.issuer.rstrip("/") + "/.well-known/openid-configuration"
        try:
            about = dict(httpx.get(address, timeout=_SECONDS).raise_for_status().json())
        except (httpx.HTTPError, ValueError) as error:
            raise DqError(f"The issuer does not answer at {address} ({type(error).__name__}).") from None
        if about.get("issuer") != self._settings.issuer:
            raise DqError(f"The issuer calls itself {about.get('issuer')}. Give sign_in.issuer exactly so.")
        return about

    @cached_property
    def _keys(self) -> jwt.PyJWKClient:
        return jwt.PyJWKClient(self._about["jwks_uri"], timeout=_SECONDS)

    def check(self) -> None:
        """Raises DqError if the issuer's keys cannot be fetched."""
        try:
            self._keys.get_signing_keys()
        except jwt.PyJWTError:
            raise DqError("The issuer's keys cannot be fetched.") from None

    def _claims(self, token: str, audience: str) -> dict[str, Any]:
        try:
            return jwt.decode(
                token,
                self._keys.get_signing_key_from_jwt(token),
                _ALGORITHMS,
                {"require": ["exp", "sub"]},
                audience=audience,
                issuer=self._settings.issuer,
                leeway=_CLOCK_SKEW,
            )
        except jwt.PyJWKClientConnectionError:
            raise DqError("The issuer's keys cannot be fetched.") from None
        except jwt.PyJWTError as error:
            raise NotSignedIn(f"The token is refused ({type(error).__name__}).") from None

    def _actor(self, claims: dict[str, Any]) -> Actor:
        settings = self._settings
        # Many issuers let people type any address into their own profile.
        named_by = settings.name_claim or ("email" if claims.get("email_verified") is True else "sub")
        name, groups = str(claims.get(named_by) or claims["sub"]), claims.get(settings.groups_claim) or []
        if not name.isprintable():
            raise NotSignedIn("The token's name is not printable.")
        return Actor(name, frozenset(map(str, groups if isinstance(groups, list) else [groups])), is_remote=True)

    def bearer_of(self, token: str) -> Actor:
        """Who a bearer token belongs to."""
        return self._actor(self._claims(token, self._settings.audience or self._settings.client_id))

    def sign_in_page(self, state: str, nonce: str, verifier: str) -> str:
        """The address at which the issuer asks a person to sign in."""
        challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).rstrip(b"=").decode()
        request = {
            "response_type": "code",
            "client_id": self._settings.client_id,
            "redirect_uri": self._returns_to,
            "scope": " ".join(self._settings.scopes),
            "state": state,
            "nonce": nonce,
            "code_challenge": challenge,
            "code_challenge_method": "S256",
        }
        return str(httpx.URL(self._about["authorization_endpoint"]).copy_merge_params(request))

    def redeem(self, code: str, nonce: str, verifier: str) -> Actor:
        """Exchanges a sign-in's code for the person who signed in."""
        client, secret = self._settings.client_id, self._settings.client_secret_env
        form = {"grant_type": "authorization_code", "code": code, "redirect_uri": self._returns_to}
        form |= {"code_verifier": verifier} | ({} if secret else {"client_id": client})
        login = (quote(client, safe=""), quote(os.environ[secret], safe="")) if secret else None
        try:
            reply = httpx.post(self._about["token_endpoint"], data=form, auth=login, timeout=_SECONDS)
            claims = self._claims(reply.raise_for_status().json()["id_token"], client)
        except (httpx.HTTPError, ValueError, KeyError):
            raise NotSignedIn("The issuer did not confirm the sign-in.") from None
        if claims.get("nonce") != nonce:
            raise NotSignedIn("The issuer answered another sign-in than this one.")
        return self._actor(claims)
