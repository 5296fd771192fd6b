"""Uses the console as a browser without scripts would, and builds nights to look at."""

import html
import re


def text_of(response):
    content = response.text.partition("<main")[2].partition(">")[2]
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", content)).split())


class Visitor:
    def __init__(self, server):
        self.server, self.http, self.url = server, server.http, server.url
        self._token = self._token_for = None

    def get(self, path, expect=200, **options):
        response = self.http.get(path, follow_redirects=True, **options)
        while 'id="working"' in response.text:
            response = self.http.get(path, follow_redirects=True, **options)
        assert response.status_code == expect, text_of(response)
        return response

    def read(self, path, expect=200):
        return text_of(self.get(path, expect))

    def token(self):
        """Someone who is signed in has the sign-out form, and anyone else the portal's."""
        if self._token_for != dict(self.http.cookies):
            self._token = re.search(r'name="token" value="(\w+)"', self.get("/portal").text)[1]
            self._token_for = dict(self.http.cookies)
        return self._token

    def do(self, action, expect=200, headers=None, **fields):
        """Returns the text of the page that follows, with its notice."""
        fields = {"token": self.token(), "back": "/audit"} | fields
        path = action if action.startswith("/") else f"/do/{action}"
        response = self.http.post(path, data=fields, headers=headers, follow_redirects=True)
        if 'id="working"' in response.text:
            response = self.get(str(response.url), expect)
        assert response.status_code == expect, text_of(response)
        return text_of(response)

    def sign_in(self, name, role=None):
        secret = self.server.secret(name, role=role)
        self.do("login", secret=secret, back="/portal")
        return secret


def failed_night(project, days=1, **settings):
    """The second statement of sales/fact fails, which holds back mart/daily."""
    project.daily(days, **settings)
    project.job("raw/orders", "create or replace table raw.orders as select 7 as amount")
    project.job(
        "sales/fact",
        """
        -- tag: copy the orders
        create or replace table sales.fact as select * from raw.orders;
        -- tag: add the adjustments
        insert into sales.fact select cast('n/a' as integer);
        update sales.fact set amount = 8;
        """,
    )
    project.job("mart/daily", "create or replace table mart.daily as select * from sales.fact")
    project.run()
