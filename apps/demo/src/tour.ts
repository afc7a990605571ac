const ALL_AT_ONCE = `--no-progress-meter -Z --parallel-immediate --parallel-max 300 -o /dev/null -w '%{http_code}\\n'`;

/** Shell lines that show a limit and a circuit at work. curl sends one request for each number in brackets. */
export function tour(shop: string, partners: string): string {
  return `
# Three quotes a minute: the fourth gets a 429.
curl -s -w ' %{http_code}\\n' '${shop}/orders/quote?n=[1-4]'

# Payments go down. The fallback answers three failed calls, then the circuit opens and spares the rest.
curl -s -X PUT '${partners}/payments/down'
curl -s -w ' %{http_code}\\n' -X POST '${shop}/orders?n=[1-5]'

# Payments recover. After three seconds one call probes, and the circuit closes.
curl -s -X PUT '${partners}/payments/healthy'
sleep 3
curl -s -w ' %{http_code}\\n' -X POST '${shop}/orders?n=[1-2]'
`;
}

/** Shell lines that show a quota and slots. */
export function accountsTour(shop: string): string {
  return `
# Ada's plan has two exports a month, counted from her billing day.
curl -s -w ' %{http_code}\\n' -X POST '${shop}/accounts/ada/exports?n=[1-3]'
curl -s -w ' %{http_code}\\n' '${shop}/accounts/ada/usage'

# She may have two streams open at a time: the third gets a 429.
curl ${ALL_AT_ONCE} '${shop}/accounts/ada/tracking?n=[1-3]' | sort
`;
}

/** Shell lines that show a deadline and a refusal crossing between two services. */
export function chainTour(shop: string): string {
  return `
# The shop asks its pricing service, which learns the time left and allows two calls. Its 429 comes back as it is.
curl -s -w ' %{http_code}\\n' -H 'X-Request-Timeout-Ms: 900' '${shop}/prices/shirt?n=[1-3]'

# An antique takes ten seconds to price. Both services give up after 300 ms.
curl -s -w ' %{http_code}\\n' -H 'X-Request-Timeout-Ms: 300' '${shop}/prices/antique'
`;
}

/** A shell line that shows load shedding. */
export function overloadTour(shop: string): string {
  return `
# Nine seconds of work arrive at once. What has not started within four seconds gets a 503.
curl ${ALL_AT_ONCE} '${shop}/catalog/search?n=[1-300]' | sort | uniq -c
`;
}
