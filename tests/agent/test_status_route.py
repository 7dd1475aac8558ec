"""A signed request can read one node's status for a minute, and can use no other route."""

import hmac
import json

TOKEN = "a-token"
ROUTE = "/rayenv_status"


def test_a_signature_reads_only_this_nodes_status_while_it_is_fresh(start_agent):
    agent = start_agent({"RAY_AUTH_TOKEN": TOKEN}, flags=["--token-auth"])
    status, refusal = agent.http(ROUTE)
    assert status == 401
    challenge = int(refusal.split()[-1])

    def signed(token=TOKEN, node_id=agent.node_id, time=challenge):
        signature = hmac.digest(token.encode(), f"{ROUTE} {node_id} {time}".encode(), "sha256")
        return {"Authorization": f"Rayenv-Signature {time} {signature.hex()}"}

    for headers in (signed(), {"Authorization": f"Bearer {TOKEN}"}):
        assert json.loads(agent.http(ROUTE, headers=headers)[1])["node_id"] == agent.node_id
    for headers in (
        signed(token="another"),
        signed(node_id="another"),
        signed(time=challenge - 61),
        signed(time=challenge + 3600),
    ):
        assert agent.http(ROUTE, headers=headers)[0] == 403
    for route in ("/get_or_create_runtime_env", "/get_runtime_envs_info"):
        assert agent.http(route, headers=signed())[0] == 403
