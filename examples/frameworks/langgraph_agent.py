"""A LangGraph agent with two roles: one looks the answer up, and one words it.

pip install langgraph langchain-openai, set OPENAI_API_KEY, and run this file.
"""

import weather
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

MODEL = "gpt-5.4"


def build():
    def node(model):
        return (lambda state: state["messages"]) | model | (lambda message: {"messages": [message]})

    graph = StateGraph(MessagesState)
    graph.add_node("researcher", node(ChatOpenAI(model=MODEL).bind_tools([weather.temperature])))
    graph.add_node("tools", ToolNode([weather.temperature]))
    graph.add_node("writer", node(ChatOpenAI(model=MODEL)))
    graph.add_edge(START, "researcher")
    graph.add_conditional_edges("researcher", tools_condition)
    graph.add_edge("tools", "writer")
    return graph.compile()


def agent(question):
    state = build().invoke({"messages": [("system", weather.INSTRUCTIONS), ("user", question)]})
    return state["messages"][-1].text


async def async_agent(question):
    state = await build().ainvoke({"messages": [("system", weather.INSTRUCTIONS), ("user", question)]})
    return state["messages"][-1].text


if __name__ == "__main__":
    weather.search(agent, weather.CHEAPER)
