FROM node:26-slim AS build
WORKDIR /app
COPY . .
RUN npm ci --ignore-scripts && npm run build && npm prune --omit=dev --ignore-scripts

FROM node:26-slim
WORKDIR /app
COPY --from=build /app/package.json ./
COPY --from=build /app/node_modules node_modules
COPY --from=build /app/dist dist
RUN install -d -m 700 -o node -g node /state
USER node
# A published port does not reach the container's loopback.
RUN umask 077 && echo '{ gateway: { bind: "lan" } }' > /state/tidemark.json
ENV TIDEMARK_STATE_DIR=/state
VOLUME /state
EXPOSE 18700
ENTRYPOINT ["node", "dist/cli/bin.js"]
CMD ["gateway"]
