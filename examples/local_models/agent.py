"""Two roles on the openai SDK: one model recalls a fact, and another answers from it. It knows nothing of rolecast."""

import functools

import openai


def answer(models, question):
    fact = ask(models["researcher"], f"State one fact that answers this question. {question}", max_tokens=16)
    return ask(models["writer"], f"Fact: {fact}\n{question} Answer briefly.", max_tokens=16)


def ask(model, prompt, max_tokens):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": prompt}]
    reply = client().chat.completions.create(model=model, messages=messages, max_tokens=max_tokens, temperature=0)
    return reply.choices[0].message.content


@functools.cache
def client():
    return openai.OpenAI()  # reads OPENAI_BASE_URL and OPENAI_API_KEY
