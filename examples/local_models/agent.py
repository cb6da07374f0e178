"""Two roles on the openai SDK: one recalls a fact, and another answers from it. It knows nothing of rolecast."""

import functools

import openai

MODEL = "smollm2-360m"


def answer(question):
    return write(question, research(question))


def research(question):
    return ask(f"State one fact that answers this question. {question}")


def write(question, fact):
    return ask(f"Fact: {fact}\n{question} Answer briefly.")


def ask(prompt):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": prompt}]
    reply = client().chat.completions.create(model=MODEL, messages=messages, max_tokens=16, temperature=0)
    return reply.choices[0].message.content


@functools.cache
def client():
    return openai.OpenAI()  # reads OPENAI_BASE_URL and OPENAI_API_KEY
