"""Agents of many shapes, none of which knows of rolecast but the one that marks its calls.

Each call carries its true role in the field `user`, which discovery does not read and `Provider` logs.
"""

import asyncio
import datetime
import json
import os
import random
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import httpx
from aiohttp import web

import rolecast
from tests.loopback import SSL, Server
from tests.wire_server import Turn, chat

TICKETS = [
    {"text": "I was charged twice for my subscription last month.", "language": "English", "customer": "Acme"},
    {"text": "The app crashes whenever I open the settings page.", "language": "German", "customer": "Globex"},
    {"text": "Please send back the money that I was charged for shipping.", "language": "English", "customer": "Hooli"},
    {"text": "My parcel has not arrived, and tracking shows nothing.", "language": "French", "customer": "Initech"},
    {"text": "Logging in crashes the browser on my tablet.", "language": "English", "customer": "Umbrella"},
]
UNSEEN = [
    {"text": "Why was I charged in euros?", "language": "Polish", "customer": "Stark Industries"},
    {"text": "Export crashes with large files.", "language": "Spanish", "customer": "Wonka"},
    {"text": "Where is the parcel that I ordered for my mother?", "language": "Dutch", "customer": "Tyrell"},
]
DOCUMENTS = [
    "The refund policy is one of the most generous in the trade, and covers all of the plans.",
    "The mobile app needs one of the two latest versions of the operating system.",
    "Parcels leave the warehouse on the day of the order, if that is placed before noon.",
    "The invoices are sent by mail, and can be found in the account too.",
    "A password must be changed when one of the devices has been lost.",
    "The help desk is open on working days, and answers within the hour.",
    "Prices are shown in the currency of the country that the account was opened in.",
]
WORDS = "amber brisk cedar delta ember flint grove haven ivory jade knoll larch maple north ocean pearl quill".split()  # noqa: SIM905
LOOKUP = [{"type": "function", "function": {"name": "lookup", "parameters": {"type": "object"}}}]
REFUND = [{"type": "function", "function": {"name": "refund", "parameters": {"type": "object"}}}]
HOUSE = "You work for the help desk of a software company. Be brief, be polite, and never promise a date. "


class Provider(Server):
    """A simulated provider. `calls` lists each call's true role and the model that it asked for."""

    def __init__(self):
        self.calls = []

    def say(self, role, model, body):
        text = json.dumps(body["messages"][-1])
        if role == "triage":
            return "billing" if "charged" in text else "technical" if "crash" in text else "shipping"
        draw = random.Random(text + model)
        lines = [" ".join(draw.sample(WORDS, 7)) + "." for _ in range(draw.randint(2, 3) if role == "plan" else 1)]
        return "\n".join(lines)

    async def handle(self, request):
        body = await request.json()
        role, model = body.get("user"), body["model"]
        self.calls.append((role, model))
        tool = (
            body["tools"][0]["function"]["name"] if "tools" in body and body["messages"][-1]["role"] != "tool" else None
        )
        kind, frames = chat(Turn(model, self.say(role, model, body), tool), body.get("stream"), include_usage=True)
        return web.Response(body=b"".join(frames), content_type=kind)


http = httpx.Client(verify=SSL)


def _request(role, system, messages, model="gpt-4o", **more):
    messages = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
    messages = [{"role": "system", "content": system}] * bool(system) + messages
    body = {"model": model, "messages": messages, "user": role, **more}
    return {"url": os.environ["OPENAI_BASE_URL"] + "/chat/completions", "json": body}


def consult(role, system, messages, **more):
    """A shared helper whose name does not give it away as one."""
    return http.post(**_request(role, system, messages, **more)).raise_for_status().json()["choices"][0]["message"]


def ask(role, system, messages, **more):
    return consult(role, system, messages, **more)["content"]


async def aask(role, system, messages):
    async with httpx.AsyncClient(verify=SSL) as client:
        return (await client.post(**_request(role, system, messages))).json()["choices"][0]["message"]["content"]


def tool_loop(role, system, question, tools=LOOKUP, tool=lambda: "Order 7 was sent."):
    messages = [{"role": "user", "content": question}]
    message = consult(role, system, messages, tools=tools)
    while message.get("tool_calls"):
        messages += [message, {"role": "tool", "tool_call_id": "call_1", "content": tool()}]
        message = consult(role, system, messages, tools=tools)
    return message["content"]


def retrieve(ticket):
    return random.Random(ticket["text"]).sample(DOCUMENTS, 3)


SHAPES = {}


def shape(*roles, named=False):
    """With `named`, discovery should call the roles by these names."""

    def register(agent):
        SHAPES[agent.__name__] = agent, roles, named
        return agent

    return register


TRIAGE_PROMPT = "Classify the ticket as billing, technical or shipping."
RESEARCH_PROMPT = "Find the facts that the ticket is about, with your tool."


def triage(ticket):
    return ask("triage", TRIAGE_PROMPT, ticket["text"])


def research(ticket):
    return tool_loop("research", RESEARCH_PROMPT, ticket["text"])


def write(ticket, kind, facts):
    return ask("write", f"Reply in {ticket['language']} to this {kind} ticket from {ticket['customer']}.", facts)


@shape("triage", "research", "write", named=True)
def a_function_for_each_role(ticket):
    return write(ticket, triage(ticket), research(ticket))


@shape("triage", "research", "write", named=True)
def all_in_one_function(ticket):
    kind = ask("triage", TRIAGE_PROMPT, ticket["text"])
    facts = tool_loop("research", RESEARCH_PROMPT, ticket["text"])
    return ask("write", f"Write a reply to {ticket['customer']} in {ticket['language']}. It is about {kind}.", facts)


@shape("planner", "critic", "editor", named=True)
def one_line_and_prompts_that_differ_in_a_word(ticket):
    text = ticket["text"]
    for role in ("planner", "critic", "editor"):
        text = ask(role, f"{HOUSE}You are the {role}. Answer in {ticket['language']}.", text)
    return text


@shape("plan", "solve", "check", named=True)
def one_line_and_no_system_prompt(ticket):
    text = ""
    for role, template in [("plan", "Plan: {q}"), ("solve", "{q}\nSolve it so: {a}"), ("check", "Check this.\n{a}")]:
        text = ask(role, None, template.format(q=ticket["text"], a=text))
    return text


@shape("draft", "shorten")
def one_line_and_one_system_prompt(ticket):
    text = ticket["text"]
    for role, task in [("draft", "Draft a reply to this"), ("shorten", "Shorten what follows")]:
        text = ask(role, "You are a helpful assistant.", f"{task}.\nText: {text}")
    return text


@shape("draft", "improve")
def a_role_that_sends_the_input_alone(ticket):
    draft = ask("draft", None, ticket["text"])
    return ask("improve", None, f"Improve this reply: {draft}")


@shape("agent", named=True)
def run(ticket):
    return ask("agent", None, ticket["text"])


@shape("reply")
def the_date_and_an_id_in_the_prompt(ticket):
    today = datetime.date(2026, 1, 1) + datetime.timedelta(days=40 * (ticket in UNSEEN))
    return ask("reply", f"It is {today:%A, %B %d}. Request {uuid.uuid4()}. Answer the customer.", ticket["text"])


def specialist(ticket, kind):
    prompts = {"billing": "Sort out the invoice.", "technical": "Find the bug.", "shipping": "Trace what was sent."}
    return ask("specialist", prompts[kind], ticket["text"])


@shape("triage", "specialist", named=True)
def a_whole_prompt_chosen_by_input(ticket):
    return specialist(ticket, triage(ticket))


@shape("triage", "billing", "technical", "shipping")
def branches_that_differ_in_the_routers_word(ticket):
    kind = ask("triage", TRIAGE_PROMPT, ticket["text"])
    if kind == "billing":
        return ask("billing", "You are a billing specialist.", ticket["text"])
    if kind == "technical":
        return ask("technical", "You are a technical specialist.", ticket["text"])
    return ask("shipping", "You are a shipping specialist.", ticket["text"])


@shape("triage", "billing", "technical", "shipping")
def hand_offs_within_one_loop(ticket):
    team = {
        "triage": ("Pass the customer to a colleague.", None),
        "billing": ("Settle questions of money.", REFUND),
        "technical": ("Find out why the software fails.", LOOKUP),
        "shipping": ("Trace the goods.", None),
    }
    name = "triage"
    while name in team:
        system, tools = team[name]
        name = consult(name, HOUSE + system, ticket["text"], **({"tools": tools} if tools else {}))["content"]
    return name


@shape("grade", "reply")
def a_call_for_each_document(ticket):
    for document in retrieve(ticket):
        ask("grade", "Say whether the document helps.", f"Document: {document}\nQuestion: {ticket['text']}")
    return ask("reply", "Answer from the documents.", "\n".join([*retrieve(ticket), ticket["text"]]))


@shape("grade")
def the_same_documents_every_time(ticket):
    return [ask("grade", None, f"Does this help?\n{document}\nQuestion: {ticket['text']}") for document in DOCUMENTS]


@shape("grade")
def documents_in_the_system_prompt(ticket):
    return [ask("grade", f"Say whether this helps the customer: {text}", ticket["text"]) for text in retrieve(ticket)]


@shape("summarise")
def bare_documents(ticket):
    return [ask("summarise", "Summarise.", document) for document in retrieve(ticket)]


@shape("plan", "work")
def a_call_for_each_step_of_a_plan(ticket):
    steps = ask("plan", None, f"List the steps for: {ticket['text']}").splitlines()
    return [ask("work", None, f"Carry out step {n}: {step}") for n, step in enumerate(steps)]


@shape("react")
def notes_that_grow_in_one_message(ticket):
    notes = f"Think, act, observe.\nQuestion: {ticket['text']}\nThought:"
    for document in retrieve(ticket):
        notes += f"{ask('react', None, notes)}\nObservation: {document}\nThought:"
    return notes


def summarise(text):
    return ask("summarise", "Summarise the page.", text)


def investigate(ticket):
    return tool_loop("investigate", RESEARCH_PROMPT, ticket["text"], tool=lambda: summarise(retrieve(ticket)[0]))


@shape("investigate", "summarise", named=True)
def a_tool_that_calls_a_model(ticket):
    return summarise(investigate(ticket))


def draft(history):
    return ask("draft", None, history)


def revise(history):
    return ask("revise", None, history)


@shape("draft", "revise", named=True)
def one_conversation_in_two_functions(ticket):
    history = [{"role": "user", "content": ticket["text"]}]
    history += [{"role": "assistant", "content": draft(history)}, {"role": "user", "content": "Again, but better."}]
    return revise(history)


@shape("large", "small")
def a_model_chosen_by_input(ticket):
    role, model = ("large", "gpt-4o") if "charged" in ticket["text"] else ("small", "gpt-4o-mini")
    return ask(role, "Answer the customer.", ticket["text"], model=model)


def post(text):
    return ask("post", None, text)


def _send_handling_auth(text):
    return ask("auth", None, text)


@shape("post", "auth")
def functions_named_as_the_http_clients_are(ticket):
    return _send_handling_auth(post(ticket["text"]))


@shape("triage", "write")
def a_value_that_no_input_has_varied_yet(ticket):
    plan = "free" if ticket in UNSEEN else "gold"
    ask("triage", TRIAGE_PROMPT, ticket["text"])
    return ask("write", f"The customer is on the {plan} plan. Write to them.", ticket["text"])


@shape("write", "criticise")
def feedback_that_joins_the_system_prompt(ticket):
    feedback = ""
    for _ in range(3):
        text = ask("write", f"Write an answer.{feedback}", ticket["text"])
        feedback = "\nTake this into account: " + ask("criticise", "Criticise the answer.", text)


@shape("write", "criticise")
def one_system_prompt_for_a_first_draft_and_later_ones(ticket):
    text = ask("write", "You write answers.", ticket["text"])
    for _ in range(2):
        feedback = ask("criticise", "You criticise answers.", text)
        text = ask("write", "You write answers.", f"Rewrite your answer.\nFeedback: {feedback}")


@shape("step")
def notes_in_the_system_prompt(ticket):
    notes = ""
    for _ in range(3):
        notes += ask("step", f"Solve the ticket step by step.\nNotes so far: {notes or '(none yet)'}", ticket["text"])


@shape("refine")
def a_summary_refined_by_each_document(ticket):
    summary = "nothing"
    for document in retrieve(ticket):
        summary = ask("refine", None, f"Summary so far: {summary}\nNew text: {document}\nUpdate the summary.")


@shape("triage", "draft", "shorten")
def two_roles_with_the_usual_system_prompt_beside_one_with_its_own(ticket):
    ask("triage", TRIAGE_PROMPT, ticket["text"])
    text = ask("draft", "You are a helpful assistant.", f"Draft a reply to this: {ticket['text']}")
    return ask("shorten", "You are a helpful assistant.", f"Shorten what follows: {text}")


class Member:
    def __init__(self, role, system):
        self.role = role
        self.system = system

    def run(self, text):
        return ask(self.role, self.system, text)


@shape("author", "reviewer", named=True)
class InstancesOfOneClass:
    def __init__(self):
        self.author = Member("author", "Answer the customer.")
        self.reviewer = Member("reviewer", "Say what is wrong with this.")

    def run(self, ticket):
        text = ticket["text"]
        for _ in range(2):
            text = self.author.run(text)
            text = self.reviewer.run(text)
        return text


class PlannerAgent:
    def run(self, text):
        return ask("planner", None, text)


class SolverAgent:
    def run(self, text):
        return ask("solver", None, text)


@shape("planner", "solver", named=True)
def a_class_for_each_role(ticket):
    return SolverAgent().run(PlannerAgent().run(ticket["text"]))


async def vote(text):
    return await asyncio.gather(*(aask("vote", None, text) for _ in range(2)))


async def decide(text):
    return await asyncio.wait_for(asyncio.to_thread(ask, "decide", None, text), 30)


@shape("vote", "decide", named=True)
async def tasks_and_a_thread(ticket):
    return await decide((await vote(ticket["text"]))[0])


def poll(text):
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(ask, ["poll"] * 2, [None] * 2, [text] * 2))


def audit(text):
    thread = threading.Thread(target=ask, args=("audit", None, text))
    thread.start()
    thread.join()


def conclude(text):
    return asyncio.run(aask("conclude", None, text))


@shape("poll", "audit", "conclude", named=True)
def a_pool_a_thread_and_a_loop(ticket):
    text = poll(ticket["text"])[0]
    audit(text)
    return conclude(text)


@shape("first", "second", "third", named=True)
def marked_by_hand(ticket):
    for role in ("first", "second"):
        with rolecast.role(role):
            ask(role, None, ticket["text"])
    return ask("third", "You are the third.", ticket["text"])


@shape("translate", "reply")
def prompts_with_no_spaces(ticket):
    text = ticket["text"]
    for role, system in [
        ("translate", "你是客服。请把下面的内容翻译成{}。"),
        ("reply", "你是客服。请礼貌地用{}回答顾客。"),
    ]:
        text = ask(role, system.format(ticket["language"]), text)
    return text


TRADES = "baker cook diver farmer judge miner nurse pilot sailor tailor usher weaver".split()  # noqa: SIM905


@shape(*TRADES, named=True)
def a_dozen_roles(ticket):
    return [ask(trade, f"You are a {trade}. {HOUSE}", ticket["text"]) for trade in TRADES]
